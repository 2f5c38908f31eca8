/* Stops a program whose framework reaches the GPU without snug. `snug run` names this library in
 * CUDA_INJECTION64_PATH, so the driver loads it in every process that starts CUDA, and in no other.
 * A process that is no Python has none of these frameworks, and is left alone. */
#include "base/common.h"
#include "common.h"
#include "loaded.h"
#include "python.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const struct {
    snug_account account;
    const char *name, *library;
} frameworks[] = {{SNUG_ACCOUNT_PYTORCH, "PyTorch", "*/libtorch_python.so*"},
                  {SNUG_ACCOUNT_TENSORFLOW, "TensorFlow", "*/libtensorflow_framework.so*"},
                  {SNUG_ACCOUNT_JAX, "JAX", "*/jaxlib/*.so*"},
                  {SNUG_ACCOUNT_CUPY, "CuPy", "*/cupy_backends/*.so*"}};

/* That libsnug.so is loaded proves nothing: any program may load it. */
static bool is_on_snug(snug_account framework) {
    void *snug = loaded_with_symbol("*/libsnug.so*", "snug_is_hooked");
    if (!snug) return false;
    bool (*is_hooked)(snug_account) = (bool (*)(snug_account))dlsym(snug, "snug_is_hooked");
    bool (*is_plugged_in)(void) = (bool (*)(void))dlsym(snug, "snug_torch_is_plugged_in");
    return is_hooked(framework) || (framework == SNUG_ACCOUNT_PYTORCH && is_plugged_in());
}

static void check_frameworks(void) {
    for (size_t i = 0; i < COUNT(frameworks); i++) {
        if (!loaded_any(frameworks[i].library) || is_on_snug(frameworks[i].account)) continue;
        fprintf(stderr,
                "snug: this Python started without snug's hooks, so %s would use the GPU uncapped. "
                "Start it without -I, -E or -S, and add to PYTHONPATH instead of replacing it.\n",
                frameworks[i].name);
        _exit(1);
    }
}

static int on_audit_event(const char *event, void *arguments, void *context) {
    (void)arguments, (void)context;
    if (!strcmp(event, "import")) check_frameworks();
    return 0;
}

/* Runs with the GIL. A Python without the hooks may still import a framework after CUDA's start. */
static int watch_later_imports(void *context) {
    void *modules = PYTHON(void *, PyImport_GetModuleDict, void)();
    int (*add_hook)(__typeof__(on_audit_event) *, void *) =
        PYTHON(int, PySys_AddAuditHook, __typeof__(on_audit_event) *, void *);
    if (add_hook && !PYTHON(void *, PyDict_GetItemString, void *,
                            const char *)(modules, "snugalloc.launch.hooks"))
        return add_hook(on_audit_event, context);
    return 0;
}

SNUG_API int InitializeInjection(void) {
    check_frameworks();
    if (python_is_running())
        PYTHON(int, Py_AddPendingCall, int (*)(void *), void *)(watch_later_imports, NULL);
    return 1;
}
