/* Entry points by name, as the CUDA runtime and PyTorch ask for them. */
#include "sim.h"

#include <dlfcn.h>
#include <stdio.h>

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *outcome) {
    static const char *const newest_first[] = {"_ptsz", "_v3", "_v2", ""};
    (void)version;
    bool per_thread = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    Dl_info self;
    dladdr(&config, &self);
    void *library = dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD);
    *function = NULL;
    for (size_t i = !per_thread; i < COUNT(newest_first) && !*function; i++) {
        char symbol[128];
        snprintf(symbol, sizeof symbol, "%s%s", name, newest_first[i]);
        *function = dlsym(library, symbol);
    }
    dlclose(library);
    if (outcome)
        *outcome = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}
