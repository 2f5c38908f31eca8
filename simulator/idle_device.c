/* A host that waits for a host function makes no call, so nothing would bring the stream up to it.
 * This thread does, once the host function has been pending for a while. */
#include "sim.h"

#include <pthread.h>
#include <stdlib.h>
#include <time.h>

enum { PATIENCE_NS = 1000000 };

static void hurry_host_functions(void) {
    for (int i = 0; i < queue_count; i++) {
        uint64_t last = 0;
        for (const operation *each = queues[i]->first; each; each = each->next)
            if (each->work.kind == WORK_HOST) last = each->number;
        if (last) queue_hurry(queues[i], last);
    }
}

static CUresult catch_up(void) {
    CALL_IF(false);
    hurry_host_functions();
    return CUDA_SUCCESS;
}

static void *watch(void *unused) {
    do nanosleep(&(struct timespec){.tv_nsec = PATIENCE_NS}, NULL);
    while (catch_up() == CUDA_SUCCESS);
    return unused;
}

static void start(void) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, watch, NULL) || pthread_detach(thread)) abort();
}

void idle_device_start(void) {
    static pthread_once_t started = PTHREAD_ONCE_INIT;
    pthread_once(&started, start);
}
