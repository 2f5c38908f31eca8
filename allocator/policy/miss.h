/* What happens when the warm path has no block: the stages of a miss, in their order. */
#ifndef SNUG_MISS_H
#define SNUG_MISS_H

#include "policy/request.h"

/* Sets the request's size and zone. False if a limit refuses it that no search could get around. */
bool miss_admit(request *request);

/* Takes the block from the lane's own free memory, if that has it. */
snug_status miss_take_cached(request *request);

/* Tries everything for a request that was admitted. Without a block, memory has run out. */
snug_status miss_serve_unlocking(request *request);

#endif
