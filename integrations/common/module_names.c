#include "module_names.h"

#include "base/common.h"
#include "python.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SLOTS = 1 << 16, PROBES = 8, LONGEST_NAME = 160, DEEPEST = 24, MOST_IN_A_MODEL = SLOTS / 2 };

/* The weak reference shows whether the module at that address is still the one that was named. */
typedef struct {
    const void *module;
    struct weak_reference {
        void *count, *type, *target;
    } * reference;
    char *name;
    uint64_t serial;
} entry;

static entry entries[SLOTS];
static uint64_t namings, attempts_left = 16;
static bool naming_is_pending;

static struct {
    int (*add_pending_call)(int (*call)(void *), void *argument);
    void *(*attributes_of)(const void *object, void *unused);
    void *(*item)(void *dictionary, const char *key);
    int (*next_item)(void *dictionary, ptrdiff_t *position, void **key, void **value);
    const char *(*utf8)(void *text, ptrdiff_t *length);
    void *(*weak_reference)(const void *object, void *callback);
    void (*release)(void *object);
    void (*clear_error)(void);
} python;

void module_names_start(void) {
    python.add_pending_call = PYTHON(int, Py_AddPendingCall, int (*)(void *), void *);
    python.attributes_of = PYTHON(void *, PyObject_GenericGetDict, const void *, void *);
    python.item = PYTHON(void *, PyDict_GetItemString, void *, const char *);
    python.next_item = PYTHON(int, PyDict_Next, void *, ptrdiff_t *, void **, void **);
    python.utf8 = PYTHON(const char *, PyUnicode_AsUTF8AndSize, void *, ptrdiff_t *);
    python.weak_reference = PYTHON(void *, PyWeakref_NewRef, const void *, void *);
    python.release = PYTHON(void, Py_DecRef, void *);
    python.clear_error = PYTHON(void, PyErr_Clear, void);
}

static bool is_alive(const entry *entry) {
    return entry->reference && entry->reference->target == entry->module;
}

/* The module's entry or, with `or_vacant`, one that it may have. NULL if there is neither. */
static entry *entry_of(const void *module, bool or_vacant) {
    entry *vacant = NULL;
    for (uint64_t probe = 0; probe < PROBES; probe++) {
        entry *each = &entries[((scramble((uintptr_t)module) >> 48) + probe) % SLOTS];
        if (each->module == module && is_alive(each)) return each;
        if (or_vacant && !vacant && !is_alive(each)) vacant = each;
    }
    return vacant;
}

static void set_name(const void *module, const char *name) {
    void *reference = python.weak_reference(module, NULL);
    entry *slot = reference ? entry_of(module, true) : NULL;
    if (slot) {
        entry old = *slot;
        *slot = (entry){module, reference, strdup(name), ++namings};
        free(old.name);
        reference = old.reference;
    }
    python.release(reference);
}

/* `name` has room for LONGEST_NAME bytes. A module that is its own descendant ends by `depth`. */
static void name_tree(const void *module, char *name, unsigned depth, uint64_t last_naming) {
    void *attributes = python.attributes_of(module, NULL), *key, *child;
    void *children = attributes ? python.item(attributes, "_modules") : NULL;
    size_t length = strlen(name);
    if (attributes) set_name(module, name);
    for (ptrdiff_t position = 0; children && depth < DEEPEST && namings < last_naming &&
                                 python.next_item(children, &position, &key, &child);) {
        const char *part = python.utf8(key, NULL);
        snprintf(name + length, LONGEST_NAME - length, "%s%s", length ? "." : "", part ?: "?");
        for (char *each = name + length; *each; each++)
            if ((unsigned char)*each < ' ') *each = '?';
        name_tree(child, name, depth + 1, last_naming);
    }
    name[length] = '\0';
    python.clear_error();
    python.release(attributes);
}

/* Names the models on the main thread's stack, which has the GIL here. */
static int name_running_models(void *unused) {
    python_summary stack = python_summarise();
    const void *outermost = stack.model, *innermost = stack.module;
    char name[LONGEST_NAME] = "";
    (void)unused;
    naming_is_pending = false;
    if (!innermost || snug_is_forked()) return 0;
    /* A model may make a module for each call, and is not walked anew for each of those. */
    bool is_new = !entry_of(outermost, false);
    if (is_new || (attempts_left && attempts_left--))
        name_tree(outermost, name, 0, namings + MOST_IN_A_MODEL);
    if (!entry_of(innermost, false)) set_name(innermost, "");
    python.clear_error();
    return 0;
}

static bool is_main_thread(void) {
    static _Thread_local enum { UNKNOWN, MAIN, OTHER } kind;
    if (kind == UNKNOWN) kind = syscall(SYS_gettid) == getpid() ? MAIN : OTHER;
    return kind == MAIN;
}

const char *module_name(const void *module, uint64_t *serial) {
    *serial = 0;
    if (!is_main_thread()) return NULL;
    const entry *found = entry_of(module, false);
    if (found) return *serial = found->serial, found->name;
    if (!naming_is_pending) naming_is_pending = !python.add_pending_call(name_running_models, NULL);
    return NULL;
}
