/* Memory that no stream's marks can show to be unused: that of released pools and captured streams,
 * and blocks freed during a capture. A graph may be running on any stream, so only synchronising
 * the device shows that. */
#ifndef SNUG_RECLAIM_H
#define SNUG_RECLAIM_H

#include "heap/pool.h"

/* Waits until no other thread is synchronising the device. */
void reclaim_await_others_unlocking(heap *heap);

/* Synchronises the device, or gives SNUG_ERROR_CAPTURE during a capture that was announced. */
snug_status reclaim_synchronize_unlocking(heap *heap);

bool reclaim_could_gain(const heap *heap);

/* Synchronises, then opens that memory to all lanes. With `only`, it does so for that pool alone
 * and releases what the pool had. Does nothing during a capture that was announced. */
snug_status reclaim_unlocking(heap *heap, const snug_pool_id *only);

#endif
