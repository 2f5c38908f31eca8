/* Some libraries export or register a tensor by the allocation that it lies in, which works only in
 * plain cuMemAlloc memory. This notices them, and asks the core for such memory from then on. */
#include "base/messages.h"
#include "base/options.h"
#include "common.h"
#include "loaded.h"
#include "ucx.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Only UCX's CUDA module counts, which it loads when it starts: some builds of PyTorch link to UCX
 * and MPI and never use them. */
static const struct {
    const char *pattern, *name;
} libraries[] = {{"*/libnixl*.so*", "NIXL"},
                 {"*/mooncake/*.so", "Mooncake"},
                 {"*/libtransfer_engine*.so*", "Mooncake"},
                 {"*/libmpi_gtl_cuda.so*", "MPI"},
                 {UCX_CUDA_LIBRARY, "UCX"}};

/* The first library to need plain memory. It is `served` once the core has been told. */
static const char *_Atomic needy;
static atomic_bool served, ucx_seen;
static _Atomic unsigned long long searched;

typedef int (*mpi_question)(int *answer);
static void *_Atomic mpi;
static _Atomic mpi_question mpi_has_started; /* NULL once MPI has been asked */

static void need(const char *name) {
    atomic_compare_exchange_strong(&needy, &(const char *){NULL}, name);
}

static void find_mpi(void) {
    void *found = mpi ? NULL : loaded_with_symbol("*/libmpi*.so*", "MPI_Initialized");
    if (!found) return;
    mpi = found;
    mpi_has_started = (mpi_question)dlsym(found, "MPI_Initialized");
}

/* MPI can say whether it handles device memory only while it runs. One that cannot be asked is
 * taken to do so. */
static void ask_mpi_once_started(void) {
    mpi_question has_started = mpi_has_started;
    int started = 0, ended = 0;
    if (!has_started || has_started(&started) || !started) return;
    mpi_question has_ended = (mpi_question)dlsym(mpi, "MPI_Finalized");
    int (*is_cuda_aware)(void) = (int (*)(void))dlsym(mpi, "MPIX_Query_cuda_support");
    if (has_ended) has_ended(&ended);
    if (!ended && (!is_cuda_aware || is_cuda_aware())) need("MPI");
    mpi_has_started = NULL;
}

/* snug cannot tell which tensors will reach UCX, and cannot move live ones. */
static void stop_if_ucx_came_too_late(void) {
    static options chosen;
    uint64_t mapped = ucx_may_use_cuda_ipc() ? snug_mapped_bytes_live() : 0;
    if (!mapped || options_read(&chosen, environ) != SNUG_OK ||
        chosen.virtual_memory != SWITCH_AUTO)
        return;
    messages_log(
        LOG_ERROR,
        "UCX has started after %s of tensors were put in mapped memory, from which it would "
        "send wrong bytes. Start it before the first tensor, or set SNUG_VIRTUAL_MEMORY=off "
        "or UCX_TLS=^cuda_ipc",
        SIZE_TEXT(mapped));
    _exit(1);
}

static void search_libraries(void) {
    for (size_t i = 0; i < COUNT(libraries); i++)
        if (!needy && loaded_any(libraries[i].pattern)) need(libraries[i].name);
    find_mpi();
    if (loaded_any(UCX_CUDA_LIBRARY) && !atomic_exchange(&ucx_seen, true))
        stop_if_ucx_came_too_late();
}

static void serve(void) {
    char reason[256];
    uint64_t mapped = snug_mapped_bytes_live();
    int length = snprintf(reason, sizeof reason, "%.64s is loaded", needy);
    if (mapped)
        snprintf(reason + length, sizeof reason - (size_t)length,
                 " (too late for %s of tensors, which it may refuse or copy slowly)",
                 SIZE_TEXT(mapped));
    served = snug_prefer_plain_memory(reason) == SNUG_OK;
}

static void check_libraries(void) {
    unsigned long long generation = loaded_generation();
    if (generation != searched) search_libraries();
    searched = generation;
    ask_mpi_once_started();
    if (needy && !served) serve();
}

__attribute__((constructor)) static void watch_growth(void) {
    snug_set_growth_check(check_libraries);
}

/* Until a device is in use, the program may still set snug's options, and may never need a GPU. */
void snug_notice_libraries(void) {
    if (snug_devices_in_use()) check_libraries();
}

void snug_need_plain_memory(const char *library) {
    if (!needy) need(strdup(library) ?: "a library");
    snug_notice_libraries();
}

void snug_expect_ucx(void) {
    snug_notice_libraries();
    if (snug_mapped_bytes_live()) ucx_prepare_for_mapped_memory();
}

snug_status snug_choose_memory(bool mapped) {
    if (!mapped) return snug_prefer_plain_memory("the program has set expandable_segments:False");
    if (!needy) snug_prefer_mapped_memory();
    return SNUG_OK;
}
