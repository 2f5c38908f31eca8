/* Spans by size class, in constant time. Classes only index; they never round a size. */
#ifndef SNUG_SIZE_CLASSES_H
#define SNUG_SIZE_CLASSES_H

#include "address/span.h"

/* 32 classes for each power of two, which covers every size up to LARGEST_SPAN. */
enum { CLASS_BITS = 5, CLASS_COUNT = 1024, CLASS_WORDS = CLASS_COUNT / 64, PROBES = 4 };
#define LARGEST_SPAN ((uint64_t)1 << 43)

/* A flag in span->size_class: a search for idle handles has found none under this span. Such spans
 * stand last in their class, so the next search stops at the first. Any change of size clears it.
 */
enum { SPAN_SEARCHED = 1 << 15 };

/* Bit c of `words` is set when heads[c] is; bit w of `summary` when words[w] is not 0. A list ends
 * in NULL, but its head's `previous` is its last span. */
typedef struct {
    uint64_t summary, words[CLASS_WORDS];
    span *heads[CLASS_COUNT];
} span_index;

WARM unsigned class_of(uint64_t size) {
    uint64_t units = size / SNUG_ALIGNMENT;
    unsigned shift = 63 - CLASS_BITS - (unsigned)__builtin_clzll(units | 1U << CLASS_BITS);
    return (shift << CLASS_BITS) + (unsigned)(units >> shift);
}

WARM unsigned span_class(const span *span) { return span->size_class & (CLASS_COUNT - 1U); }

WARM void index_insert(span_index *index, span *added) {
    unsigned size_class = class_of(added->size);
    span *head = index->heads[size_class], *second = head ? head : added;
    added->size_class = (uint16_t)size_class;
    added->next = head;
    added->previous = added;
    added->previous = second->previous;
    second->previous = added;
    index->heads[size_class] = added;
    index->words[size_class / 64] |= 1ULL << size_class % 64;
    index->summary |= 1ULL << size_class / 64;
}

WARM void index_remove(span_index *index, span *gone) {
    unsigned size_class = span_class(gone);
    span *head = index->heads[size_class], *next = gone->next;
    (next ? next : head)->previous = gone->previous;
    *(gone == head ? &index->heads[size_class] : &gone->previous->next) = next;
    uint64_t emptied = !index->heads[size_class];
    index->words[size_class / 64] &= ~(emptied << size_class % 64);
    index->summary &= ~((uint64_t)!index->words[size_class / 64] << size_class / 64);
}

/* Files an indexed span again after its size has changed. */
WARM void index_resize(span_index *index, span *span) {
    if (class_of(span->size) == span->size_class) return;
    index_remove(index, span);
    index_insert(index, span);
}

static inline void index_mark_searched(span_index *index, span *searched) {
    if (searched->next) {
        index_remove(index, searched);
        span *head = index->heads[span_class(searched)];
        searched->next = NULL;
        searched->previous = head->previous;
        head->previous->next = searched;
        head->previous = searched;
    }
    searched->size_class |= SPAN_SEARCHED;
}

/* The first span of the lowest occupied class from `size_class` up. */
WARM span *index_from(const span_index *index, unsigned size_class) {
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

/* The first span of the highest occupied class below `size_class`. */
static inline span *index_below(const span_index *index, unsigned size_class) {
    unsigned word = size_class / 64;
    uint64_t bits = word < CLASS_WORDS ? index->words[word] & ((1ULL << size_class % 64) - 1) : 0;
    if (!bits) {
        uint64_t lower = index->summary & ((1ULL << word) - 1);
        if (!lower) return NULL;
        word = 63 - (unsigned)__builtin_clzll(lower);
        bits = index->words[word];
    }
    return index->heads[word * 64 + 63 - (unsigned)__builtin_clzll(bits)];
}

/* The size's own class holds spans both smaller and larger; only a few of them are tried. */
WARM span *index_find(const span_index *index, uint64_t size) {
    unsigned size_class = class_of(size);
    size_t probes = PROBES;
    for (span *span = index->heads[size_class]; span && probes; span = span->next, probes--)
        if (span->size >= size) return span;
    return index_from(index, size_class + 1);
}

WARM span *index_find_exact(const span_index *index, uint64_t size, size_t probes) {
    for (span *span = index->heads[class_of(size)]; span && probes; span = span->next, probes--)
        if (span->size == size) return span;
    return NULL;
}

/* Visits, by rising class, at least all spans of `least` bytes or more. */
#define INDEX_EACH(each, index, least)                                                             \
    for (span * (each) = index_from(index, class_of(least)); each;                                 \
         (each) = (each)->next ? (each)->next : index_from(index, span_class(each) + 1))

/* The smallest span that holds `size`, and of those the lowest, for memory that cannot move. One
 * that could grow into a vacancy comes last. It compares no more than a few dozen. */
span *index_find_best(const span_index *index, uint64_t size);

/* Visits, by falling class, the spans of all classes below `size_class`. */
#define INDEX_EACH_FALLING(each, index, size_class)                                                \
    for (span * (each) = index_below(index, size_class); each;                                     \
         (each) = (each)->next ? (each)->next : index_below(index, span_class(each)))

#endif
