/* Helpers for tests on the simulated GPU. Each test runs in a process of its own, so it may set
 * SNUG_ and SIMGPU_ variables before its first call. */
#ifndef TESTS_SUPPORT_H
#define TESTS_SUPPORT_H

#include "simgpu.h"

#include "platform/driver.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#define TEST(name) static void name(void **state __attribute__((unused)))
#define CASE(name) cmocka_unit_test(name)
#define RUN_TESTS(...)                                                                             \
    int main(void) {                                                                               \
        static const struct CMUnitTest tests[] = {__VA_ARGS__};                                    \
        return run_isolated(tests, COUNT(tests));                                                  \
    }

#define OK(call) assert_int_equal(call, 0)
#define FAILS(call, status, words)                                                                 \
    do {                                                                                           \
        assert_int_equal(call, status);                                                            \
        assert_contains(snug_last_error(), words);                                                 \
    } while (0)

int run_isolated(const struct CMUnitTest *tests, size_t count);

/* Runs `body` in a child and gives its exit status, or -1 if a signal ended it. */
int in_child(int (*body)(void *), void *argument);

void on_thread(void *(*body)(void *), void *argument);
void assert_contains(const char *text, const char *words);
void set(const char *name, const char *value);

void use_device(int device);
CUstream new_stream(void);
CUstream new_lasting_stream(void);
void work_on(void *ptr, size_t size, CUstream stream);

/* A block on device 0, claimed on the simulator and with work on it. */
void *take(size_t size, CUstream stream);
void give(void *ptr);

snug_stats stats_of(int device);
simgpu_ledger ledger_of(int device);

/* Replaces snug's clock by one that only its sleeps advance, a thousand times too fast. */
void use_fast_clock(void);

/* Lets that clock advance, with a round of the background thread each second. */
void after_seconds(uint64_t seconds);

#endif
