/* The calling thread's last error, and the log. */
#ifndef SNUG_MESSAGES_H
#define SNUG_MESSAGES_H

#include "base/common.h"
#include "snug.h"

enum { MESSAGE_BYTES = 8192 };

typedef enum { LOG_ERROR, LOG_INFO, LOG_DEBUG } log_level;
extern log_level messages_level;

void messages_set_error(const char *format, ...) __attribute__((format(printf, 1, 2)));
void messages_log(log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Sets the last error, and gives `status`. */
#define FAIL(status, ...) (messages_set_error(__VA_ARGS__), (status))

/* Returns from the calling function if `call` fails. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        snug_status tried = (call);                                                                \
        if (tried != SNUG_OK) return tried;                                                        \
    } while (0)

/* "1.83 GiB", whatever the locale. The text lasts to the end of the enclosing expression. */
typedef struct {
    char text[32];
} size_text;
size_text messages_size(uint64_t bytes);
#define SIZE_TEXT(bytes) (messages_size(bytes).text)

#endif
