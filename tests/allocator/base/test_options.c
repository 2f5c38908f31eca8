#include "support.h"

#include "base/options.h"

#include <stdio.h>

static options parsed;

static snug_status read_one(const char *name, const char *value) {
    char entry[256];
    snprintf(entry, sizeof entry, "%s=%s", name, value);
    return options_read(&parsed, (char *[]){entry, NULL});
}

static uint64_t limit_of(int device) {
    return amount_bytes(parsed.limit.of[device], 16 * GIB, 16 * GIB);
}

TEST(amounts_as_people_type_them) {
    const char *const eight_gib[] = {
        "0.5",      ".5",          "50%",        " 50 % ", "8GiB",
        "8 gb",     "8G",          "8g\r\n",     "8192MB", "8.0 GIB",
        "8388608k", "8589934592B", "0.0078125T", "0:8G",   " 1 : 4G , 0 : 50% ,"};
    for (size_t i = 0; i < COUNT(eight_gib); i++) {
        OK(read_one("SNUG_LIMIT", eight_gib[i]));
        assert_int_equal(limit_of(0), 8 * GIB);
    }
    OK(read_one("SNUG_LIMIT", "7.5G"));
    assert_int_equal(limit_of(MAX_DEVICES - 1), 7680 * MIB);
    OK(read_one("SNUG_LIMIT", "0:8G,1:25%"));
    assert_int_equal(limit_of(1), 4 * GIB);
    assert_int_equal(limit_of(2), 16 * GIB);
}

TEST(empty_is_unset) {
    OK(read_one("SNUG_LIMIT", " "));
    assert_int_equal(limit_of(0), 16 * GIB);
    OK(read_one("SNUG_ALIASING", ""));
    assert_true(parsed.aliasing);
}

TEST(wrong_or_ambiguous_amounts_are_refused) {
    const char *const wrong[] = {"8000",
                                 "0,5",
                                 "150%",
                                 "-1",
                                 "lots",
                                 "0",
                                 "0G",
                                 "1 0G",
                                 "8GG",
                                 "1e3G",
                                 "nan",
                                 ".",
                                 "G",
                                 "8G,4G",
                                 "0:8G,0:4G",
                                 "0:",
                                 ":8G",
                                 "64:1G",
                                 "99999999999:1G",
                                 "0:8G 1:8G",
                                 "0:8G,4G",
                                 "99999999999T"};
    for (size_t i = 0; i < COUNT(wrong); i++) {
        FAILS(read_one("SNUG_LIMIT", wrong[i]), SNUG_ERROR_INVALID_OPTION, "SNUG_LIMIT");
        assert_contains(snug_last_error(), "8GiB");
    }
    OK(read_one("SNUG_PREALLOCATE", "0"));
}

TEST(words_ignore_case_and_spaces) {
    OK(read_one("SNUG_ALIASING", " OFF "));
    assert_false(parsed.aliasing);
    OK(read_one("SNUG_LOG", "Debug"));
    assert_int_equal(parsed.log, LOG_DEBUG);
    FAILS(read_one("SNUG_ALIASING", "offf"), SNUG_ERROR_INVALID_OPTION, "on or off");
    FAILS(read_one("SNUG_LOG", "loud"), SNUG_ERROR_INVALID_OPTION, "error, info or debug");
}

TEST(a_limit_for_an_absent_device_never_leaves_a_visible_one_uncapped) {
    OK(read_one("SNUG_LIMIT", "1:8G"));
    OK(options_check_devices(&parsed, 2));
    FAILS(options_check_devices(&parsed, 1), SNUG_ERROR_INVALID_OPTION, "CUDA_VISIBLE_DEVICES");
    OK(read_one("SNUG_LIMIT", "0:8G,1:8G"));
    OK(options_check_devices(&parsed, 1));
}

TEST(a_bad_option_stops_every_allocation) {
    void *ptr;
    set("SNUG_LIMIT", "8000");
    for (int i = 0; i < 2; i++)
        FAILS(snug_alloc(&ptr, 1, 0, NULL), SNUG_ERROR_INVALID_OPTION, "SNUG_LIMIT=\"8000\"");
    assert_int_equal(ledger_of(0).contexts, 0);
}

RUN_TESTS(CASE(amounts_as_people_type_them), CASE(empty_is_unset),
          CASE(wrong_or_ambiguous_amounts_are_refused), CASE(words_ignore_case_and_spaces),
          CASE(a_limit_for_an_absent_device_never_leaves_a_visible_one_uncapped),
          CASE(a_bad_option_stops_every_allocation))
