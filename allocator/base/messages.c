#include "base/messages.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

log_level messages_level = LOG_ERROR;
static _Thread_local char last_error[MESSAGE_BYTES];

const char *snug_last_error(void) { return last_error; }

void messages_set_error(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(last_error, sizeof last_error, format, arguments);
    va_end(arguments);
}

void messages_log(log_level level, const char *format, ...) {
    if (level > messages_level) return;
    char line[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    fprintf(stderr, "snug: %s\n", line);
}

size_text messages_size(uint64_t bytes) {
    static const char *const units[] = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    size_text size;
    if (bytes < KIB) {
        snprintf(size.text, sizeof size.text, "%" PRIu64 " B", bytes);
        return size;
    }
    int unit = (63 - __builtin_clzll(bytes)) / 10;
    unsigned hundredths = (unsigned)((double)bytes / (double)(1ULL << 10 * unit) * 200 + 1) / 2;
    snprintf(size.text, sizeof size.text, "%u.%02u %s", hundredths / 100, hundredths % 100,
             units[unit - 1]);
    return size;
}
