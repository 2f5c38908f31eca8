#include "process/failure.h"

#include "insight/out_of_memory.h"
#include "insight/trace.h"

#define LOG_INTERVAL_NS 30000000000ULL

snug_status failure_end_session(session *session, const request *request) {
    device *device = session->device;
    heap *heap = &device->heap;
    device->failures++;
    heap->accounts[request->account].failures++;
    trace_event(RECORD_FAILED, heap->ordinal, 0, 0, request->requested);
    shortage shortage = out_of_memory_survey(request, &device->timeline, device->overflow.bytes);

    /* These frameworks raise an error of their own, and often catch it and try again. */
    bool logs = request->account != SNUG_ACCOUNT_NONE && request->account != SNUG_ACCOUNT_PYTORCH &&
                libc.now_ns() >= device->silent_until;
    if (logs) device->silent_until = libc.now_ns() + LOG_INTERVAL_NS;
    session_end(session, SNUG_OK);
    snug_status status = out_of_memory_explain(&shortage);
    if (logs) messages_log(LOG_ERROR, "%s", snug_last_error());
    return status;
}
