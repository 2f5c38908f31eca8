/* Entry points by name, as the CUDA runtime and PyTorch ask for them. */
#include "sim.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

/* Calls whose arguments changed, so that the caller's version decides which form it gets. */
static const struct {
    const char *name, *before, *after;
    int since;
} changed[] = {{"cuCtxCreate", "_v2", "_v4", 12050},
               {"cuCtxGetDevice", "", "_v2", 13000},
               {"cuStreamGetCaptureInfo", "_v2", "_v3", 12030},
               {"cuStreamGetCtx", "", "_v2", 12050}};

static void *find(void *library, const char *name, const char *suffix) {
    char symbol[128];
    snprintf(symbol, sizeof symbol, "%s%s", name, suffix);
    return dlsym(library, symbol);
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *outcome) {
    static const char *const newest_first[] = {"_ptsz", "_v3", "_v2", ""};
    bool per_thread = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    Dl_info self;
    dladdr(&config, &self);
    void *library = dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD);
    *function = NULL;
    for (size_t i = 0; i < COUNT(changed); i++)
        if (!strcmp(name, changed[i].name))
            *function = find(library, name,
                             version < changed[i].since ? changed[i].before : changed[i].after);
    for (size_t i = !per_thread; i < COUNT(newest_first) && !*function; i++)
        *function = find(library, name, newest_first[i]);
    dlclose(library);
    if (outcome)
        *outcome = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}
