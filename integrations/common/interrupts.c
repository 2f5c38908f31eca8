/* Lets Ctrl-C through while an allocation waits for the device. Python's signal handlers run, as
 * they do during a sleep, and the wait ends only if one of them raises an exception. */
#include "common.h"
#include "python.h"

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static _Thread_local bool allowed;

/* Only the main thread runs handlers, and so only it uses this. */
static struct { void *type, *value, *traceback; } raised;

/* Taking the GIL delays this thread and others, so it is done at most 20 times a second. */
static bool is_time_to_ask(void) {
    static long last_tick;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    long tick = now.tv_sec * 20 + now.tv_nsec / 50000000, before = last_tick;
    return (last_tick = tick) != before;
}

static bool handler_raises(void) {
    if (!allowed || syscall(SYS_gettid) != getpid() || !is_time_to_ask() || !python_is_running())
        return false;
    if (raised.type) return true;
    int gil = PYTHON(int, PyGILState_Ensure, void)();
    if (PYTHON(int, PyErr_CheckSignals, void)())
        PYTHON(void, PyErr_Fetch, void **, void **, void **)
    (&raised.type, &raised.value, &raised.traceback);
    PYTHON(void, PyGILState_Release, int)(gil);
    allowed = true; /* a handler may have allocated */
    return raised.type;
}

__attribute__((constructor)) static void watch_waits(void) {
    snug_set_interrupt_check(handler_raises);
}

void snug_allow_interrupts(bool allow) { allowed = allow; }

void snug_raise_interrupt(void) {
    if (!raised.type) return;
    int gil = PYTHON(int, PyGILState_Ensure, void)();
    PYTHON(void, PyErr_Restore, void *, void *, void *)
    (raised.type, raised.value, raised.traceback);
    raised.type = NULL;
    PYTHON(void, PyGILState_Release, int)(gil);
}
