#include "support.h"

#include "address/size_classes.h"

static span edge = {.state = SPAN_EDGE}, top = {.state = SPAN_TOP};
static free_index free_spans;

TEST(classes_rise_with_size_and_stay_narrow) {
    for (uint64_t size = SNUG_ALIGNMENT; size <= LARGEST_SPAN;
         size += round_up(size / 97 + 1, SNUG_ALIGNMENT)) {
        assert_true(class_of(size) + 1 < TOP_CLASS);
        assert_true(class_of(size + SNUG_ALIGNMENT) - class_of(size) <= 1);
        assert_true(class_of(size + round_up(size / 31, SNUG_ALIGNMENT) + SNUG_ALIGNMENT) >
                    class_of(size));
    }
}

TEST(finds_the_lowest_class_that_fits) {
    span spans[] = {{.size = 512}, {.size = 3 * MIB}, {.size = 3 * MIB + 512}, {.size = 40 * GIB}};
    for (size_t i = 0; i < COUNT(spans); i++) {
        spans[i].after = &edge;
        index_insert(&free_spans, &spans[i]);
    }
    assert_ptr_equal(index_find(&free_spans, 512), &spans[0]);
    assert_ptr_equal(index_find(&free_spans, 3 * MIB + 512), &spans[2]);
    assert_ptr_equal(index_find(&free_spans, 3 * MIB + 1024), &spans[3]);
    assert_null(index_find(&free_spans, 41 * GIB));
    for (size_t i = 0; i < COUNT(spans); i++) index_remove(&free_spans, &spans[i]);
    assert_int_equal(free_spans.summary, 0);
}

TEST(a_span_at_the_top_is_used_last) {
    static span at_top = {.size = MIB, .after = &top}, gap = {.size = GIB, .after = &edge};
    index_insert(&free_spans, &at_top);
    index_insert(&free_spans, &gap);
    assert_ptr_equal(index_find(&free_spans, MIB), &gap);
    assert_ptr_equal(index_find(&free_spans, 2 * GIB), &at_top);
}

RUN_TESTS(CASE(classes_rise_with_size_and_stay_narrow), CASE(finds_the_lowest_class_that_fits),
          CASE(a_span_at_the_top_is_used_last))
