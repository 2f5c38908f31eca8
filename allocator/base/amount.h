/* Amounts of memory as people type them: 0.5, 50%, 8GiB, 8 gb, 7.5G. */
#ifndef SNUG_AMOUNT_H
#define SNUG_AMOUNT_H

#include "base/common.h"

typedef struct {
    enum { AMOUNT_UNSET, AMOUNT_FRACTION, AMOUNT_BYTES } kind;
    double value;
} amount;

/* Reads digits with at most one point. Gives the text after them, or NULL. */
const char *amount_parse_number(const char *text, double *number);

/* Reads one amount and the spaces around it. Gives the text after it, or NULL. */
const char *amount_parse(const char *text, amount *parsed);

/* Reads a text that is one size and nothing else. */
bool amount_parse_size(const char *text, uint64_t *bytes);

uint64_t amount_bytes(amount amount, uint64_t device_bytes, uint64_t if_unset);

static inline const char *skip_spaces(const char *text) {
    while (*text == ' ' || (*text >= '\t' && *text <= '\r')) text++;
    return text;
}

/* The C library's versions depend on the locale. */
static inline bool is_digit(char c) { return c >= '0' && c <= '9'; }
static inline int to_lower(char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; }

#endif
