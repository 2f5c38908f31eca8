/* Free spans by size class, in constant time. Classes only index; they never round a size. */
#ifndef SNUG_SIZE_CLASSES_H
#define SNUG_SIZE_CLASSES_H

#include "address/span.h"

/* 32 classes for each power of two, which covers every size up to LARGEST_SPAN. */
enum {
    CLASS_BITS = 5,
    CLASS_COUNT = 1024,
    CLASS_WORDS = CLASS_COUNT / 64,
    PROBES = 4,
    TOP_CLASS = CLASS_COUNT - 1
};
#define LARGEST_SPAN ((uint64_t)1 << 43)

/* Bit c of `words` is set when heads[c] is; bit w of `summary` when words[w] is not 0. */
typedef struct {
    uint64_t summary, words[CLASS_WORDS];
    span *heads[CLASS_COUNT];
} free_index;

WARM unsigned class_of(uint64_t size) {
    uint64_t units = size / SNUG_ALIGNMENT;
    unsigned shift = 63 - CLASS_BITS - (unsigned)__builtin_clzll(units | 1U << CLASS_BITS);
    return (shift << CLASS_BITS) + (unsigned)(units >> shift);
}

/* A span at the top of a region is used last: every gap below it is waste, and it is not. */
WARM unsigned class_of_span(const span *span) {
    return span->after->state == SPAN_TOP ? TOP_CLASS : class_of(span->size);
}

WARM void index_insert(free_index *index, span *span) {
    unsigned size_class = class_of_span(span);
    span->size_class = (uint16_t)size_class;
    LIST_PUSH(&index->heads[size_class], span);
    index->words[size_class / 64] |= 1ULL << size_class % 64;
    index->summary |= 1ULL << size_class / 64;
}

WARM void index_remove(free_index *index, span *span) {
    unsigned size_class = span->size_class;
    LIST_REMOVE(&index->heads[size_class], span);
    uint64_t emptied = !index->heads[size_class];
    index->words[size_class / 64] &= ~(emptied << size_class % 64);
    index->summary &= ~((uint64_t)!index->words[size_class / 64] << size_class / 64);
}

/* Files an indexed span again after its size or its place has changed. */
WARM void index_resize(free_index *index, span *span) {
    if (class_of_span(span) == span->size_class) return;
    index_remove(index, span);
    index_insert(index, span);
}

/* The first span of the lowest occupied class from `size_class` on. */
WARM span *index_from(const free_index *index, unsigned size_class) {
    unsigned word = size_class / 64;
    uint64_t bits = index->words[word] & UINT64_MAX << size_class % 64;
    if (!bits) {
        uint64_t higher = index->summary & (UINT64_MAX - 1) << word;
        if (!higher) return NULL;
        word = (unsigned)__builtin_ctzll(higher);
        bits = index->words[word];
    }
    return index->heads[word * 64 + (unsigned)__builtin_ctzll(bits)];
}

/* The size's own class holds spans both smaller and larger; only a few of them are tried. What is
 * found is large enough, or else at a top. */
WARM span *index_find(const free_index *index, uint64_t size) {
    unsigned size_class = class_of(size);
    size_t probes = PROBES;
    for (span *span = index->heads[size_class]; span && probes; span = span->next, probes--)
        if (span->size >= size) return span;
    return index_from(index, size_class + 1);
}

static inline span *index_after(const free_index *index, const span *span) {
    return span->next || span->size_class == TOP_CLASS ? span->next
                                                       : index_from(index, span->size_class + 1U);
}

/* Visits, by rising class, at least all spans of `least` bytes or more. */
#define INDEX_EACH(each, index, least)                                                             \
    for (span * (each) = index_from(index, class_of(least)); each;                                 \
         (each) = index_after(index, each))

#endif
