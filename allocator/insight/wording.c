#include "insight/wording.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void say(words *words, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(words->text + words->length, sizeof words->text - words->length, format,
                           arguments);
    va_end(arguments);
    words->length = min_of(words->length + (size_t)length, sizeof words->text - 1);
}

const char *stack_callers(const char *stack) {
    const char *end = stack + strcspn(stack, "\n");
    return *end ? end + 1 : end;
}

static int place_length(const char *row) {
    size_t length = strcspn(row, "\n");
    for (size_t end = length; end-- > 0;)
        if (!strncmp(row + end, " in ", 4)) return (int)end;
    return (int)length;
}

void say_stack(words *words, const char *stack, unsigned callers) {
    int length = (int)strcspn(stack, "\n"), place = place_length(stack);
    bool at_top_level = !strncmp(stack + place, " in <module>", 12);
    say(words, "%.*s", at_top_level ? place : length, stack);
    /* Of more callers than there is room for, the outermost say most: the loop is among them. */
    unsigned count = 0;
    for (const char *row = stack_callers(stack); *row; row = stack_callers(row)) count++;
    unsigned index = 0;
    for (const char *row = stack_callers(stack); *row; row = stack_callers(row), index++)
        if (count <= callers || index < callers / 2 || count - index <= callers - callers / 2)
            say(words, ", from %.*s", place_length(row), row);
        else if (index == callers / 2)
            say(words, ", ...");
}

void say_site(words *words, const site *site, unsigned callers) {
    static const char *const roles[SNUG_ROLES] = {[SNUG_ROLE_PARAMETERS] = "parameters",
                                                  [SNUG_ROLE_GRADIENTS] = "gradients",
                                                  [SNUG_ROLE_OPTIMISER] = "optimiser state",
                                                  [SNUG_ROLE_ACTIVATIONS] = "activations",
                                                  [SNUG_ROLE_CACHE] = "a cache"};
    if (*site->stack)
        say_stack(words, site->stack, callers);
    else
        say(words, site->role == SNUG_ROLE_GRADIENTS ? "the backward pass" : "no line of Python");
    if (roles[site->role])
        say(words, " (%s%s%s)", roles[site->role], *site->detail ? " in " : "", site->detail);
}
