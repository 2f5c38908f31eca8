/* Lets medium and large blocks take over each other's free pages where they lie, with no call of
 * the driver. A job whose memory keeps passing between them would otherwise move it each time. */
#ifndef SNUG_REZONING_H
#define SNUG_REZONING_H

#include "policy/request.h"

/* Gives a free span of the request's lane and zone that holds the block, or NULL. */
snug_status rezoning_find(const request *request, span **found);

#endif
