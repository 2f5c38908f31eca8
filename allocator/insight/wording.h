/* A text under construction, and the words for places in the program. */
#ifndef SNUG_WORDING_H
#define SNUG_WORDING_H

#include "base/messages.h"
#include "insight/sites.h"

/* What does not fit is dropped. */
typedef struct words {
    char text[MESSAGE_BYTES];
    size_t length;
} words;

void say(words *words, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* "train.py:12 in step, from train.py:40", with at most `callers` of the latter. */
void say_stack(words *words, const char *stack, unsigned callers);

/* The same, and then "(activations in Linear decoder.3.mlp)". */
void say_site(words *words, const site *site, unsigned callers);

/* The rest of a stack after its first row, which is empty at its end. */
const char *stack_callers(const char *stack);

#endif
