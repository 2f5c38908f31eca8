/* What the integrations know of the frameworks and libraries in this process. */
#include "common.h"
#include "loaded.h"

#include <stdatomic.h>

static _Atomic uint64_t hooked;

void snug_note_hooked(snug_account framework) { hooked |= 1ULL << framework; }
bool snug_is_hooked(snug_account framework) { return hooked >> framework & 1; }
bool snug_library_is_loaded(const char *pattern) { return loaded_any(pattern); }
