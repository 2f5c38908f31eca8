#include "base/amount.h"

#include <string.h>

#define LARGEST_BYTES 0x1p60

const char *amount_parse_number(const char *text, double *number) {
    double digits = 0, scale = 1;
    bool any = false;
    for (; is_digit(*text); text++, any = true) digits = digits * 10 + (*text - '0');
    if (*text == '.')
        for (text++; is_digit(*text); text++, any = true) {
            digits = digits * 10 + (*text - '0');
            scale *= 10;
        }
    *number = digits / scale;
    return any ? text : NULL;
}

const char *amount_parse(const char *text, amount *parsed) {
    static const char prefixes[] = "kmgt";
    double number;
    text = amount_parse_number(skip_spaces(text), &number);
    if (!text) return NULL;
    text = skip_spaces(text);

    const char *prefix = *text ? strchr(prefixes, to_lower(*text)) : NULL;
    if (prefix) {
        *parsed = (amount){AMOUNT_BYTES, number * (double)(KIB << 10 * (prefix - prefixes))};
        text++;
        if (to_lower(text[0]) == 'i') text++;
        if (to_lower(text[0]) == 'b') text++;
    } else if (to_lower(*text) == 'b') {
        *parsed = (amount){AMOUNT_BYTES, number};
        text++;
    } else if (*text == '%') {
        *parsed = (amount){AMOUNT_FRACTION, number / 100};
        text++;
    } else {
        *parsed = (amount){AMOUNT_FRACTION, number};
    }
    return parsed->value <= (parsed->kind == AMOUNT_FRACTION ? 1 : LARGEST_BYTES)
               ? skip_spaces(text)
               : NULL;
}

bool amount_parse_size(const char *text, uint64_t *bytes) {
    amount parsed;
    text = amount_parse(text, &parsed);
    if (!text || *text || parsed.kind != AMOUNT_BYTES) return false;
    *bytes = (uint64_t)parsed.value;
    return true;
}

uint64_t amount_bytes(amount amount, uint64_t device_bytes, uint64_t if_unset) {
    if (amount.kind == AMOUNT_UNSET) return if_unset;
    return (uint64_t)(amount.value * (amount.kind == AMOUNT_FRACTION ? (double)device_bytes : 1));
}
