/* Ends a call whose request has found no memory. */
#ifndef SNUG_FAILURE_H
#define SNUG_FAILURE_H

#include "policy/request.h"
#include "process/devices.h"

/* Counts the failure, ends the session, and gives SNUG_ERROR_OUT_OF_MEMORY with its report. */
snug_status failure_end_session(session *session, const request *request);

#endif
