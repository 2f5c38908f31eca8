#include "loaded.h"

#include <dlfcn.h>
#include <fnmatch.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>

typedef struct {
    const char *pattern;
    size_t skip;
    char path[PATH_MAX];
} search;

static int match(struct dl_phdr_info *library, size_t size, void *context) {
    search *search = context;
    (void)size;
    if (fnmatch(search->pattern, library->dlpi_name, 0) || search->skip--) return 0;
    snprintf(search->path, sizeof search->path, "%s", library->dlpi_name);
    return 1;
}

bool loaded_any(const char *pattern) {
    return dl_iterate_phdr(match, &(search){.pattern = pattern});
}

/* dlopen is called between walks, since inside one it would take the loader's locks out of order.
 */
void *loaded_with_symbol(const char *pattern, const char *symbol) {
    for (size_t skip = 0;; skip++) {
        search search = {.pattern = pattern, .skip = skip};
        if (!dl_iterate_phdr(match, &search)) return NULL;
        void *library = dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD);
        if (library && dlsym(library, symbol)) return library;
        if (library) dlclose(library);
    }
}

static int read_generation(struct dl_phdr_info *library, size_t size, void *generation) {
    (void)size;
    *(unsigned long long *)generation = library->dlpi_adds;
    return 1;
}

unsigned long long loaded_generation(void) {
    unsigned long long generation = 0;
    dl_iterate_phdr(read_generation, &generation);
    return generation;
}
