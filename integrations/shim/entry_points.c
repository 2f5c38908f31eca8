/* How the shim gets in front of the driver, and the two ways in which its calls are found.
 *
 * It is loaded as snug-libcuda.so.1 and depends on libcuda.so.1, so the loader finds the real
 * driver by its usual rules and lists it after the shim. The shim then drops the prefix from its
 * own soname. From there on, a request for libcuda.so.1 matches the shim first, and dlsym on it
 * goes on to the real driver for every call that is not a hook, at no cost. */
#include "hooks.h"

#include <dlfcn.h>
#include <link.h>
#include <string.h>

#define DRIVER_NAME "libcuda.so.1"
#define SONAME_PREFIX "snug-"

real_driver real;
static void *real_library;

/* The loader looks the shim's dependencies up again for every library that links to libcuda.so.1.
 * By that name it would now find the shim itself, so the entry is given the real driver's path. */
static void rename_self(void) {
    struct link_map *driver;
    const char *strings = NULL;
    if (dlinfo(real_library, RTLD_DI_LINKMAP, &driver)) return;
    for (const ElfW(Dyn) *entry = _DYNAMIC; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == DT_STRTAB) strings = (const char *)entry->d_un.d_ptr;
    for (ElfW(Dyn) *entry = _DYNAMIC; strings && entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == DT_SONAME) entry->d_un.d_val += strlen(SONAME_PREFIX);
        if (entry->d_tag == DT_NEEDED && !strcmp(strings + entry->d_un.d_val, DRIVER_NAME))
            entry->d_un.d_val = (uintptr_t)driver->l_name - (uintptr_t)strings;
    }
}

__attribute__((constructor)) static void get_in_front(void) {
    real_library = dlopen(DRIVER_NAME, RTLD_NOW | RTLD_NOLOAD);
    if (!real_library) return;
#define LOAD(name, type, call, suffix, ...) real.name = (type *)dlsym(real_library, call suffix);
    HOOKS(LOAD)
    real.is_capturing = (__typeof__(real.is_capturing))dlsym(real_library, "cuStreamIsCapturing");
    rename_self();
}

void *snug_shim_driver(void) { return real_library; }

bool snug_shim_is_in_front(void) {
    void *found = dlopen(DRIVER_NAME, RTLD_NOW | RTLD_NOLOAD);
    return found && found != real_library && dlsym(found, "snug_shim_driver");
}

/* By a resolver, so that dlsym gives NULL for a call that this driver lacks. */
#define EXPORT(name, type, call, suffix, ...)                                                      \
    __attribute__((used)) static type *resolve_##name(void) {                                      \
        return real.name ? hook_##name : NULL;                                                     \
    }                                                                                              \
    SNUG_API type exported_##name __asm__(call suffix) __attribute__((ifunc("resolve_" #name)));
HOOKS(EXPORT)

typedef struct {
    const char *call, *suffix;
    int version;
    void *hook;
} form;

/* The form of `call` that a program built for `version` means. The forms of a call are listed
 * oldest first, each before its per-thread twin. */
static const form *form_for(const char *call, int version, cuuint64_t flags) {
#define FORM(name, type, call, suffix, version) {call, suffix, version, (void *)hook_##name},
    static const form forms[] = {HOOKS(FORM)};
    const form *found = NULL;
    for (const form *each = forms; each < forms + COUNT(forms); each++)
        if (!strcmp(each->call, call) && each->version && each->version <= version &&
            (flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM ||
             !strstr(each->suffix, "_ptsz")))
            found = each;
    return found;
}

/* A later driver may have a form with other parameters, which no hook may stand in for. */
static bool is_same_form(const form *form, cuuint64_t flags, const void *answer) {
    char symbol[64];
    void *known = NULL;
    stpcpy(stpcpy(symbol, form->call), form->suffix);
    if (!dlsym(real_library, symbol)) return false;
    CUresult result = real.lookup ? real.lookup(form->call, &known, form->version, flags, NULL)
                                  : real.old_lookup(form->call, &known, form->version, flags);
    return result == CUDA_SUCCESS && known == answer;
}

static CUresult substitute(CUresult result, const char *call, void **function, int version,
                           cuuint64_t flags) {
    if (result != CUDA_SUCCESS || !*function) return result;
    const form *form = form_for(call, version, flags);
    if (form && is_same_form(form, flags, *function))
        *function = form->hook;
    else if (strstr(call, "cuStreamBegin") == call)
        possible_captures += 1L << 32; /* they may now begin unseen */
    return result;
}

CUresult hook_lookup(const char *call, void **function, int version, cuuint64_t flags,
                     CUdriverProcAddressQueryResult *outcome) {
    return substitute(real.lookup(call, function, version, flags, outcome), call, function, version,
                      flags);
}

CUresult hook_old_lookup(const char *call, void **function, int version, cuuint64_t flags) {
    return substitute(real.old_lookup(call, function, version, flags), call, function, version,
                      flags);
}
