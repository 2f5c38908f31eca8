/* Python's C functions. They are looked up by name, since snug also runs where there is no Python.
 */
#ifndef SNUG_PYTHON_H
#define SNUG_PYTHON_H

#include <dlfcn.h>
#include <stdbool.h>

#define PYTHON(result, name, ...) ((result(*)(__VA_ARGS__))dlsym(RTLD_DEFAULT, #name))

static inline bool python_is_running(void) {
    int (*is_initialized)(void) = PYTHON(int, Py_IsInitialized, void);
    return is_initialized && is_initialized();
}

#endif
