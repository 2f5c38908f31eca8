#ifndef SNUG_JSON_H
#define SNUG_JSON_H

#include <stdio.h>

/* A trace's texts reach terminals, so control characters other than a newline become `?`. */
static inline void json_print_text(const char *text) {
    putchar('"');
    for (; *text; text++)
        if (*text == '"' || *text == '\\' || *text == '\n')
            printf("\\u%04x", *text);
        else
            putchar((unsigned char)*text < ' ' ? '?' : *text);
    putchar('"');
}

#endif
