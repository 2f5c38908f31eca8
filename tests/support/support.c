#include "support.h"

#include "process/caretaker.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { TEST_SECONDS_AT_MOST = 600 };

int in_child(int (*body)(void *), void *argument) {
    int status = 0;
    fflush(NULL);
    pid_t child = fork();
    if (!child) {
        alarm(TEST_SECONDS_AT_MOST);
        exit(body(argument));
    }
    return waitpid(child, &status, 0) == child && WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

static int run_one(void *test) {
    const struct CMUnitTest alone[] = {*(struct CMUnitTest *)test};
    return cmocka_run_group_tests(alone, NULL, NULL);
}

int run_isolated(const struct CMUnitTest *tests, size_t count) {
    int failed = 0;
    for (size_t i = 0; i < count; i++)
        if (in_child(run_one, (void *)&tests[i])) {
            fprintf(stderr, "FAILED: %s\n", tests[i].name);
            failed = 1;
        }
    return failed;
}

void on_thread(void *(*body)(void *), void *argument) {
    pthread_t thread;
    OK(pthread_create(&thread, NULL, body, argument));
    OK(pthread_join(thread, NULL));
}

void assert_contains(const char *text, const char *words) {
    if (!strstr(text, words)) fail_msg("\"%s\" lacks \"%s\"", text, words);
}

void set(const char *name, const char *value) { OK(setenv(name, value, 1)); }

void use_device(int device) {
    CUcontext context;
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, device));
    OK(cuCtxSetCurrent(context));
}

CUstream new_stream(void) {
    CUstream stream;
    use_device(0);
    OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

CUstream new_lasting_stream(void) {
    CUstream stream = new_stream();
    OK(snug_vouch_for_stream(0, stream));
    return stream;
}

void work_on(void *ptr, size_t size, CUstream stream) {
    OK(cuMemsetD8Async((CUdeviceptr)ptr, 1, size, stream));
}

void *take(size_t size, CUstream stream) {
    void *ptr;
    if (snug_alloc(&ptr, size, 0, stream) != SNUG_OK) fail_msg("%s", snug_last_error());
    simgpu_claim((CUdeviceptr)ptr, size);
    use_device(0);
    work_on(ptr, size, stream);
    return ptr;
}

void give(void *ptr) {
    simgpu_unclaim((CUdeviceptr)ptr, 1);
    OK(snug_free(ptr));
}

snug_stats stats_of(int device) {
    snug_stats stats;
    if (snug_check(device) != SNUG_OK) fail_msg("%s", snug_last_error());
    OK(snug_get_stats(device, &stats, sizeof stats));
    return stats;
}

simgpu_ledger ledger_of(int device) {
    simgpu_ledger ledger;
    simgpu_read_ledger(device, &ledger);
    return ledger;
}

static _Atomic uint64_t fast_now;
static uint64_t read_fast_clock(void) { return fast_now; }
static void advance_fast_clock(uint64_t duration) { fast_now += 1000 * duration; }

void use_fast_clock(void) {
    libc.now_ns = read_fast_clock;
    libc.sleep_ns = advance_fast_clock;
}

void after_seconds(uint64_t seconds) {
    caretaker_round();
    for (; seconds; seconds--) {
        libc.sleep_ns(1000000);
        caretaker_round();
    }
}
