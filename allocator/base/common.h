/* Arithmetic and limits that every layer uses. */
#ifndef SNUG_COMMON_H
#define SNUG_COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)
#define MAX_DEVICES 32

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define WARM static inline __attribute__((always_inline))
#define COLD __attribute__((noinline, cold))

static inline uint64_t min_of(uint64_t a, uint64_t b) { return a < b ? a : b; }
static inline uint64_t max_of(uint64_t a, uint64_t b) { return a > b ? a : b; }
static inline uint64_t minus_or_zero(uint64_t a, uint64_t b) { return a > b ? a - b : 0; }
static inline uint64_t round_down(uint64_t value, uint64_t unit) { return value / unit * unit; }
static inline uint64_t round_up(uint64_t value, uint64_t unit) {
    return round_down(value + unit - 1, unit);
}

/* For hash tables, which take the high bits. */
static inline uint64_t scramble(uint64_t key) { return key * 0x9E3779B97F4A7C15ULL; }

/* Doubly linked lists of any struct with `next` and `previous`. `head` points to the head. */
#define LIST_PUSH(head, node)                                                                      \
    do {                                                                                           \
        (node)->previous = NULL;                                                                   \
        (node)->next = *(head);                                                                    \
        if (*(head)) (*(head))->previous = (node);                                                 \
        *(head) = (node);                                                                          \
    } while (0)

#define LIST_REMOVE(head, node)                                                                    \
    do {                                                                                           \
        if ((node)->next) (node)->next->previous = (node)->previous;                               \
        *((node)->previous ? &(node)->previous->next : (head)) = (node)->next;                     \
    } while (0)

#endif
