/* The host memory that holds a handle's bytes. Memory without any reads as zeros.
 *
 * By default only data that is copied from the host gets any, up to a budget, so that a large card
 * costs nothing. That ends at the first kernel: kernels write nothing, and a program copes better
 * with zeros for their results than with whatever lay there before. */
#include "sim.h"

#include <stdlib.h>
#include <sys/mman.h>

#define BUDGET_FOR_COPIES (256 * MIB)

static uint64_t spent;

static void hold(physical *physical) {
    physical->bytes = mmap(NULL, physical->size, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (physical->bytes == MAP_FAILED) abort();
    spent += physical->size;
}

void bytes_destroy(physical *physical) {
    if (!physical->bytes) return;
    munmap(physical->bytes, physical->size);
    spent = minus_or_zero(spent, physical->size);
}

bool bytes_expect(uint64_t address, uint64_t size) {
    if (config.bytes != BYTES_COPIED) return config.bytes == BYTES_ALL;
    if (size > BUDGET_FOR_COPIES) return false;
    bool kept = false;
    const view *view;
    for (uint64_t at = address; at < address + size && (view = view_at(at));
         at = view->at.address + view->at.size) {
        physical *physical = view->physical;
        if (!physical->bytes && spent + physical->size <= BUDGET_FOR_COPIES) hold(physical);
        kept |= physical->bytes != NULL;
    }
    return kept;
}

void bytes_note_kernel(void) {
    if (config.bytes == BYTES_COPIED) config.bytes = BYTES_NONE;
}

unsigned char *bytes_at(uint64_t address, uint64_t *size) {
    const view *view = config.bytes == BYTES_NONE ? NULL : view_at(address);
    if (!view) return NULL;
    if (config.bytes == BYTES_ALL && !view->physical->bytes) hold(view->physical);
    *size = min_of(*size, view->at.address + view->at.size - address);
    return view->physical->bytes ? view->physical->bytes + (address - view->at.address) : NULL;
}
