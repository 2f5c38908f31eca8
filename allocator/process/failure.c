#include "process/failure.h"

#include "insight/out_of_memory.h"
#include "insight/trace.h"

#define LOG_INTERVAL_NS 30000000000ULL

static void explain(device *device, shortage *shortage, words *words) {
    struct device *host = device->host;
    if (host) {
        lock_acquire(&host->heap.lock);
        out_of_memory_survey_host(shortage, &host->heap);
        lock_release(&host->heap.lock);
    }
    out_of_memory_explain(shortage, words);
}

const char *snug_report(int ordinal) {
    session session;
    words words = {.length = 0};
    if (session_begin(&session, ordinal) != SNUG_OK) return NULL;
    device *device = session.device;
    request nothing = device_request(device, SNUG_ACCOUNT_NONE, 0);
    shortage shortage = out_of_memory_survey(&nothing, &device->timeline, (failure_mark){0});
    session_end(&session, SNUG_OK);
    explain(device, &shortage, &words);
    messages_set_error("%s", words.text);
    return snug_last_error();
}

snug_status failure_end_session(session *session, const request *request) {
    device *device = session->device;
    heap *heap = &device->heap;
    device->failures++;
    heap->accounts[request->account].failures++;
    trace_event(RECORD_FAILED, heap->ordinal, 0, 0, request->requested);
    shortage shortage = out_of_memory_survey(request, &device->timeline, device->last_failure);
    shortage.host.is_automatic = device->overflow.is_automatic;
    shortage.host.is_refused = device->overflow.is_refused;
    device->last_failure = (failure_mark){heap->usage.allocated, shortage.asker};

    /* These frameworks raise an error of their own, and often catch it and try again. */
    bool logs = request->account != SNUG_ACCOUNT_NONE && request->account != SNUG_ACCOUNT_PYTORCH &&
                libc.now_ns() >= device->silent_until;
    if (logs) device->silent_until = libc.now_ns() + LOG_INTERVAL_NS;
    session_end(session, SNUG_OK);
    words words = {.length = 0};
    explain(device, &shortage, &words);
    trace_verdict(shortage.ordinal, words.text + shortage.verdict_at);
    if (logs) messages_log(LOG_ERROR, "%s", words.text);
    return FAIL(SNUG_ERROR_OUT_OF_MEMORY, "%s", words.text);
}
