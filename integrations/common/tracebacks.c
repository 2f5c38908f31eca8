/* Asks Python whether an old traceback is alive. That takes the GIL, whose holder may be waiting
 * for a lock of the failing thread's. So another thread asks, and is waited for only briefly. */
#include "common.h"
#include "python.h"
#include "snug_lines.h"

#include <pthread.h>
#include <time.h>

enum { PATIENCE_SECONDS = 2 };

static bool (*ask_python)(void);

static void *ask(void *unused) {
    (void)unused;
    return (void *)(uintptr_t)ask_python();
}

static bool traceback_is_kept(void) {
    pthread_t thread;
    struct timespec deadline;
    void *answer = NULL;
    if (!python_is_running()) return false;
    if (PYTHON(int, PyGILState_Check, void)()) return ask_python();
    if (pthread_create(&thread, NULL, ask, NULL)) return false;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += PATIENCE_SECONDS;
    if (pthread_timedjoin_np(thread, &answer, &deadline)) pthread_detach(thread);
    return answer;
}

void snug_watch_tracebacks(void *is_kept) {
    ask_python = (bool (*)(void))is_kept;
    snug_set_traceback_check(traceback_is_kept);
}
