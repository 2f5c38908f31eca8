#include "cell_names.h"

#include "common.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* A cell never goes, as the shell keeps its source for good too. `texts` has its file and name. */
typedef struct cell {
    const struct cell *earlier;
    char texts[];
} cell;

static const cell *_Atomic latest;

void snug_name_cell(const char *file, const char *name) {
    size_t file_bytes = strlen(file) + 1, name_bytes = strlen(name) + 1;
    cell *fresh = malloc(sizeof *fresh + file_bytes + name_bytes);
    if (!fresh) return;
    memcpy(fresh->texts, file, file_bytes);
    memcpy(fresh->texts + file_bytes, name, name_bytes);
    fresh->earlier = latest;
    while (!atomic_compare_exchange_weak(&latest, &fresh->earlier, fresh)) continue;
}

const char *cell_name(const char *file) {
    for (const cell *each = latest; each; each = each->earlier)
        if (!strcmp(each->texts, file)) return each->texts + strlen(file) + 1;
    return NULL;
}

uint64_t cell_names_version(void) { return (uintptr_t)latest; }
