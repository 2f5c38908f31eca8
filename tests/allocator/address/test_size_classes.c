#include "support.h"

#include "address/size_classes.h"

static span_index free_spans;

TEST(classes_rise_with_size_and_stay_narrow) {
    for (uint64_t size = SNUG_ALIGNMENT; size <= LARGEST_SPAN;
         size += round_up(size / 97 + 1, SNUG_ALIGNMENT)) {
        assert_true(class_of(size) + 1 < CLASS_COUNT);
        assert_true(class_of(size + SNUG_ALIGNMENT) - class_of(size) <= 1);
        assert_true(class_of(size + round_up(size / 31, SNUG_ALIGNMENT) + SNUG_ALIGNMENT) >
                    class_of(size));
    }
}

TEST(finds_the_lowest_class_that_fits) {
    span spans[] = {{.size = 512}, {.size = 3 * MIB}, {.size = 3 * MIB + 512}, {.size = 40 * GIB}};
    for (size_t i = 0; i < COUNT(spans); i++) index_insert(&free_spans, &spans[i]);
    assert_ptr_equal(index_find(&free_spans, 512), &spans[0]);
    assert_ptr_equal(index_find(&free_spans, 3 * MIB + 512), &spans[2]);
    assert_ptr_equal(index_find(&free_spans, 3 * MIB + 1024), &spans[3]);
    assert_null(index_find(&free_spans, 41 * GIB));
    for (size_t i = 0; i < COUNT(spans); i++) index_remove(&free_spans, &spans[i]);
    assert_int_equal(free_spans.summary, 0);
}

TEST(searched_spans_stand_last_until_they_change) {
    static span low = {.size = MIB}, same[] = {{.size = GIB}, {.size = GIB}, {.size = GIB}};
    index_insert(&free_spans, &low);
    for (size_t i = 0; i < COUNT(same); i++) index_insert(&free_spans, &same[i]);
    index_mark_searched(&free_spans, &same[2]);
    index_mark_searched(&free_spans, &same[1]);
    same[1].size += SNUG_ALIGNMENT;
    index_resize(&free_spans, &same[1]);
    span *expected[] = {&same[1], &same[0], &same[2], &low};
    size_t seen = 0;
    INDEX_EACH_FALLING (each, &free_spans, CLASS_COUNT) {
        assert_ptr_equal(each, expected[seen++]);
        assert_int_equal(!!(each->size_class & SPAN_SEARCHED), each == &same[2]);
    }
    assert_int_equal(seen, COUNT(expected));
}

RUN_TESTS(CASE(classes_rise_with_size_and_stay_narrow), CASE(finds_the_lowest_class_that_fits),
          CASE(searched_spans_stand_last_until_they_change))
