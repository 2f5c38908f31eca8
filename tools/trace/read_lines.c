/* Plain traces, one event a line: `a ID BYTES STREAM`, `f ID`, `s`, `# comment`. */
#include "base/amount.h"
#include "builder.h"

#include <string.h>

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

/* Reads exactly `count` whole numbers, each after a space, up to the line's end or a comment. */
static bool read_numbers(const char *text, uint64_t *numbers, int count) {
    for (int i = 0; i < count; i++) {
        const char *digits = skip_spaces(text);
        if (digits == text || !is_digit(*digits)) return false;
        for (numbers[i] = 0, text = digits; is_digit(*text); text++)
            if (__builtin_mul_overflow(numbers[i], 10, &numbers[i]) ||
                __builtin_add_overflow(numbers[i], *text - '0', &numbers[i]))
                return false;
    }
    text = skip_spaces(text);
    return !*text || *text == '#';
}

static const char *add_line(builder *builder, const char *text) {
    uint64_t numbers[3];
    text = skip_spaces(text);
    switch (to_lower(*text)) {
    case '\0':
    case '#': return NULL;
    case 'a':
        if (!read_numbers(text + 1, numbers, 3))
            return "expected `a ID BYTES STREAM`, in whole numbers";
        return builder_alloc(builder, numbers[0], numbers[1], numbers[2]);
    case 'f':
        return read_numbers(text + 1, numbers, 1) ? builder_free(builder, numbers[0])
                                                  : "expected `f ID`";
    case 's':
        if (!read_numbers(text + 1, numbers, 0)) return "expected `s` alone";
        builder_step(builder, 1);
        return NULL;
    default: return "expected `a ID BYTES STREAM`, `f ID`, `s` or `# comment`";
    }
}

/* Gives a newline for each way to end a line: LF, CR LF, or CR alone. */
static int next_character(FILE *file) {
    int c = getc_unlocked(file);
    if (c != '\r') return c;
    if ((c = getc_unlocked(file)) != '\n') ungetc(c, file);
    return '\n';
}

const char *read_lines(builder *builder, FILE *file) {
    static char text[TRACE_MAX_LINE_BYTES + 1];
    builder->trace->summary.devices = 1;
    const char *cause = builder_choose_device(builder, (uint64_t[TRACE_DEVICES]){0});
    if (cause) return cause;
    for (int c = 0; c != EOF;) {
        size_t length = 0;
        builder->line++;
        while ((c = next_character(file)) != EOF && c != '\n') {
            if (!c) return "this is not text";
            if (length == TRACE_MAX_LINE_BYTES) return "a line may have at most 65,536 bytes";
            text[length++] = (char)c;
        }
        text[length] = '\0';
        if ((length || c != EOF) && builder->line > TRACE_MAX_LINES)
            return "a trace may have at most 100,000,000 lines";
        bool marked = builder->line == 1 && !strncmp(text, BYTE_ORDER_MARK, 3);
        cause = add_line(builder, marked ? text + 3 : text);
        if (cause)
            return c == EOF && builder->line > 1 ? "the file is cut off in this line" : cause;
    }
    return NULL;
}
