#include "base/libc.h"

#include <stdlib.h>
#include <time.h>

enum { NS_PER_SECOND = 1000000000 };

static uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NS_PER_SECOND + (uint64_t)now.tv_nsec;
}

static void sleep_ns(uint64_t duration) {
    struct timespec time = {(time_t)(duration / NS_PER_SECOND), (long)(duration % NS_PER_SECOND)};
    nanosleep(&time, NULL);
}

libc_table libc = {.now_ns = now_ns, .sleep_ns = sleep_ns, .calloc = calloc, .free = free};
