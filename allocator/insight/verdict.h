/* Decides why a request has failed, and what to do next. docs/out-of-memory.md lists the verdicts.
 * None states an amount that is not known, or advises what has just failed or cannot help. */
#ifndef SNUG_VERDICT_H
#define SNUG_VERDICT_H

#include "insight/out_of_memory.h"

/* No lock may be held. */
void verdict_say(words *words, const shortage *facts);

/* Whether lines account for most of the live memory. If not, blocks are known by size and age. */
bool verdict_knows_lines(const shortage *facts);

/* Whether the host could spare the request, whatever SNUG_OVERFLOW allows. */
bool verdict_host_has_room(const shortage *facts);

#endif
