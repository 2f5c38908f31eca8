#include "support.h"

#include "base/lock.h"

#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

enum { THREADS = 8, TURNS = 100000 };

static lock contended;
static uint64_t counter;
static atomic_int waiter_id;

static void *count(void *unused) {
    waiter_id = gettid();
    for (int turn = 0; turn < TURNS; turn++) {
        lock_acquire(&contended);
        counter++;
        lock_release(&contended);
    }
    return unused;
}

static bool is_asleep(int thread) {
    char path[64], line[256] = "";
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", thread);
    FILE *file = fopen(path, "re");
    assert_non_null(fgets(line, sizeof line, file));
    fclose(file);
    return strstr(line, ") S ");
}

TEST(waiters_sleep_and_none_is_lost) {
    pthread_t threads[THREADS];
    lock_acquire(&contended);
    for (int i = 0; i < THREADS; i++) OK(pthread_create(&threads[i], NULL, count, NULL));
    while (contended.sleepers < THREADS || !is_asleep(waiter_id)) sched_yield();
    lock_release(&contended);
    for (int i = 0; i < THREADS; i++) OK(pthread_join(threads[i], NULL));
    assert_int_equal(counter, THREADS * TURNS);
    assert_int_equal(contended.sleepers, 0);
}

RUN_TESTS(CASE(waiters_sleep_and_none_is_lost))
