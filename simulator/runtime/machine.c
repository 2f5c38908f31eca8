/* TensorFlow and JAX open NVIDIA's libraries by name and search only those, which preloading does
 * not reach, and JAX looks for the driver's device node. */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>

static bool stands_in_for(const char *path) {
    static const char *const names[] = {"libcudart.so.",   "libcublas.so.",   "libcublasLt.so.",
                                        "libcudnn.so.",    "libcufft.so.",    "libcusolver.so.",
                                        "libcusparse.so.", "libnvidia-ml.so."};
    for (size_t i = 0; path && i < sizeof names / sizeof *names; i++)
        if (!strncmp(path, names[i], strlen(names[i]))) return true;
    return false;
}

/* The real dlopen searches the run path of whoever it returns to, so this must end in a jump. */
__attribute__((no_sanitize("address", "thread"))) void *dlopen(const char *path, int flags) {
    void *(*real)(const char *, int) = (void *(*)(const char *, int))dlsym(RTLD_NEXT, "dlopen");
    return real(stands_in_for(path) ? "libsimruntime.so" : path, flags);
}

int stat64(const char *restrict path, struct stat64 *restrict status) {
    return fstatat64(AT_FDCWD, strcmp(path, "/dev/nvidiactl") ? path : "/dev/null", status, 0);
}
