#include "base/options.h"

#include "snug_framework.h"

#include <string.h>

#define PREFIX "SNUG_"
#define AMOUNT_FORMS                                                                               \
    "a fraction of the device (0.5, 50%) or a size with its unit (8GiB, 8192M), for all devices "  \
    "or for each (0:8G,1:50%)"
enum { LONGEST_NAME = 64, LONGEST_VALUE = 4096 };

typedef struct {
    snug_option about;
    bool (*parse)(const char *text, void *value);
    size_t offset;
    const char *fallback, *forms;
} option;

static bool parse_amounts(const char *text, void *value) {
    device_amounts *amounts = value;
    if (!strchr(text, ':')) {
        text = amount_parse(text, &amounts->of[0]);
        for (int device = 1; device < MAX_DEVICES; device++) amounts->of[device] = amounts->of[0];
        return text && !*text;
    }
    while (*(text = skip_spaces(text))) {
        int device = 0;
        if (!is_digit(*text)) return false;
        while (is_digit(*text) && device < MAX_DEVICES) device = device * 10 + (*text++ - '0');
        text = skip_spaces(text);
        if (device >= MAX_DEVICES || *text != ':' || amounts->named >> device & 1) return false;
        amounts->named |= 1ULL << device;
        text = amount_parse(text + 1, &amounts->of[device]);
        if (!text || (*text && *text++ != ',')) return false;
    }
    return true;
}

/* A limit of 0 means "none" to some people and "nothing" to others. */
static bool parse_limits(const char *text, void *value) {
    const device_amounts *limits = value;
    if (!parse_amounts(text, value)) return false;
    for (int device = 0; device < MAX_DEVICES; device++)
        if (limits->of[device].kind != AMOUNT_UNSET && limits->of[device].value == 0) return false;
    return true;
}

static bool parse_word(const char *text, const char *const *words, size_t count, int *index) {
    for (*index = 0; (size_t)*index < count; ++*index) {
        const char *typed = skip_spaces(text), *word = words[*index];
        for (; *word && to_lower(*typed) == *word; word++) typed++;
        if (!*word && !*skip_spaces(typed)) return true;
    }
    return false;
}

static bool parse_amounts_or_auto(const char *text, void *value) {
    static const char *const automatic[] = {"auto"};
    int unused;
    device_amounts *amounts = value;
    amounts->is_automatic = parse_word(text, automatic, 1, &unused);
    return amounts->is_automatic || parse_amounts(text, value);
}

static bool parse_switch(const char *text, void *value) {
    static const char *const words[] = {"off", "on", "0", "1", "false", "true", "no", "yes"};
    bool known = parse_word(text, words, COUNT(words), value);
    *(int *)value %= 2;
    return known;
}

static bool parse_switch_or_auto(const char *text, void *value) {
    static const char *const automatic[] = {"auto"};
    if (!parse_word(text, automatic, 1, value)) return parse_switch(text, value);
    *(int *)value = SWITCH_AUTO;
    return true;
}

static bool parse_log_level(const char *text, void *value) {
    static const char *const words[] = {
        [LOG_ERROR] = "error", [LOG_INFO] = "info", [LOG_DEBUG] = "debug"};
    return parse_word(text, words, COUNT(words), value);
}

static bool parse_seconds(const char *text, void *value) {
    static const char *const units[] = {"", "s", "sec", "seconds", "m", "min", "minutes"},
                             *const off[] = {"off"};
    enum { FIRST_OF_MINUTES = 4 };
    double *seconds = value;
    int unit;
    *seconds = -1;
    if (parse_word(text, off, 1, &unit)) return true;
    text = amount_parse_number(skip_spaces(text), seconds);
    if (!text || !parse_word(text, units, COUNT(units), &unit)) return false;
    if (unit >= FIRST_OF_MINUTES) *seconds *= 60;
    return *seconds > 0;
}

static bool parse_path(const char *text, void *value) {
    size_t length = strlen(text = skip_spaces(text));
    while (length && !*skip_spaces(text + length - 1)) length--;
    if (length >= PATH_MAX) return false;
    memcpy(value, text, length);
    return true;
}

static const option table[] = {
    {{"SNUG_LIMIT", "most device memory that snug may hold, such as 12GiB, 50% or 0:8G,1:4G"},
     parse_limits,
     offsetof(options, limit),
     "100%",
     AMOUNT_FORMS ", above zero"},
    {{"SNUG_PREALLOCATE", "memory to take at first use and never return"},
     parse_amounts,
     offsetof(options, preallocate),
     "0",
     AMOUNT_FORMS},
    {{"SNUG_IDLE_RELEASE", "seconds without an allocation after which cached memory is returned"},
     parse_seconds,
     offsetof(options, idle_release),
     "off",
     "a number of seconds above zero (10, 2.5s, 5min), or off"},
    {{"SNUG_OVERFLOW", "most host memory that may stand in for device memory, or auto"},
     parse_amounts_or_auto,
     offsetof(options, overflow),
     "0",
     AMOUNT_FORMS ", or auto"},
    {{"SNUG_TRACE", "file to record to, one for each process"},
     parse_path,
     offsetof(options, trace),
     "",
     "a file's path"},
    {{"SNUG_VIRTUAL_MEMORY",
      "off: plain cuMemAlloc segments; on: mapped memory, whatever libraries are loaded"},
     parse_switch_or_auto,
     offsetof(options, virtual_memory),
     "auto",
     "auto, on or off"},
    {{"SNUG_ALIASING", "off keeps one mapping for each handle: slower near the limit"},
     parse_switch,
     offsetof(options, aliasing),
     "on",
     "on or off"},
    {{"SNUG_LOG", "error, info or debug"},
     parse_log_level,
     offsetof(options, log),
     "error",
     "error, info or debug"},
};

const snug_option *snug_option_at(size_t index) {
    return index < COUNT(table) ? &table[index].about : NULL;
}

static const char *value_in(const char *entry, const char *name) {
    size_t length = strlen(name);
    return !strncmp(entry, name, length) && entry[length] == '=' ? entry + length + 1 : NULL;
}

static size_t edit_distance(const char *typed, size_t length, const char *name) {
    size_t row[LONGEST_NAME + 1];
    for (size_t i = 0; i <= length; i++) row[i] = i;
    for (; *name; name++) {
        size_t diagonal = row[0]++;
        for (size_t i = 1; i <= length; i++) {
            size_t replaced = diagonal + (to_lower(typed[i - 1]) != to_lower(*name));
            diagonal = row[i];
            row[i] = min_of(replaced, min_of(row[i], row[i - 1]) + 1);
        }
    }
    return row[length];
}

static void warn_if_unknown(const char *entry) {
    size_t length = min_of(strcspn(entry, "="), LONGEST_NAME), least = SIZE_MAX;
    const char *nearest = "";
    for (size_t i = 0; i < COUNT(table); i++) {
        if (value_in(entry, table[i].about.name)) return;
        size_t distance = edit_distance(entry, length, table[i].about.name);
        if (distance < least) {
            least = distance;
            nearest = table[i].about.name;
        }
    }
    messages_log(LOG_ERROR, "%.*s is unknown and has no effect; the nearest variable is %s",
                 (int)length, entry, nearest);
}

snug_status options_read(options *options, char **environment) {
    memset(options, 0, sizeof *options);
    for (char **entry = environment; entry && *entry; entry++)
        if (!strncmp(*entry, PREFIX, strlen(PREFIX))) warn_if_unknown(*entry);
    for (const option *option = table; option < table + COUNT(table); option++) {
        const char *text = NULL;
        for (char **entry = environment; entry && *entry && !text; entry++)
            text = value_in(*entry, option->about.name);
        if (!text || !*skip_spaces(text)) text = option->fallback;
        if (strlen(text) > LONGEST_VALUE || !option->parse(text, (char *)options + option->offset))
            return FAIL(SNUG_ERROR_INVALID_OPTION, "%s=\"%.80s\" is not understood: give %s",
                        option->about.name, text, option->forms);
    }
    return SNUG_OK;
}

static snug_status check_named(const char *name, uint64_t named, int device_count) {
    uint64_t visible = (1ULL << min_of((uint64_t)device_count, MAX_DEVICES)) - 1;
    if (!(named & ~visible) || !(visible & ~named)) return SNUG_OK;
    return FAIL(SNUG_ERROR_INVALID_OPTION,
                "%s names device %d, which does not exist, and leaves out device %d: the %d "
                "visible devices are numbered from 0, after CUDA_VISIBLE_DEVICES",
                name, __builtin_ctzll(named & ~visible), __builtin_ctzll(visible & ~named),
                device_count);
}

snug_status options_check_devices(const options *options, int device_count) {
    TRY(check_named("SNUG_LIMIT", options->limit.named, device_count));
    TRY(check_named("SNUG_OVERFLOW", options->overflow.named, device_count));
    return check_named("SNUG_PREALLOCATE", options->preallocate.named, device_count);
}
