/* The runtime opens libcuda.so.1 at first use, as the real one does. Linking to it would load it
 * before the program starts and put its symbols in front of everyone's.
 *
 * The build applies FORWARD to each entry point of the simulated driver. They take only integers
 * and pointers, or small structs on the stack, so one signature passes all of them on. */
#ifndef SIM_DRIVER_CALLS_H
#define SIM_DRIVER_CALLS_H

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#define WORDS(type)                                                                                \
    type a, type b, type c, type d, type e, type f, type g, type h, type i, type j, type k,        \
        type l, type m, type n
typedef long (*entry_point)(WORDS(long));

static entry_point find_entry_point(const char *name) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *found = driver ? dlsym(driver, name) : NULL;
    if (found) return (entry_point)found;
    fprintf(stderr, "simulated runtime: %s\n", dlerror());
    abort();
}

#define FORWARD(name)                                                                              \
    __attribute__((visibility("hidden"), no_sanitize("address"))) long name(WORDS(long)) {         \
        static _Atomic entry_point target;                                                         \
        if (!target) target = find_entry_point(#name);                                             \
        return target(WORDS());                                                                    \
    }

#endif
