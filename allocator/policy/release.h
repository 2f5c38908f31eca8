/* Giving memory back to its source, and taking the preallocated amount from it. */
#ifndef SNUG_RELEASE_H
#define SNUG_RELEASE_H

#include "policy/budget.h"
#include "policy/idle.h"

/* Releases what the search finds in the zones from `from` up to `to`. It has no taker, so all of
 * that has settled. The lock is left only around the release of a segment. */
snug_status release_found_unlocking(idle_search *search, zone from, zone to);

/* Releases about `bytes` of settled mapped memory, down to the preallocated amount, without waiting
 * or leaving the lock. Unless `since` is 0, only handles with no free from that stamp on, which
 * needs the heap to have been watched since then. */
snug_status release_unused(heap *heap, uint64_t since, uint64_t bytes);

/* Releases settled idle handles until `target` bytes are held, never going below `floor`. */
snug_status release_settled_unlocking(heap *heap, uint64_t target, uint64_t floor);

/* Waits for the device, then releases down to `keep`, or the preallocated amount if the limit
 * allows. */
snug_status release_trim_unlocking(heap *heap, budget *budget, uint64_t keep);

/* Grows to the preallocated amount, as far as there is room outside the headroom. */
snug_status release_preallocate_unlocking(heap *heap, budget *budget);

#endif
