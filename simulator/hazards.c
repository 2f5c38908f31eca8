/* Catches work and blocks that meet on the same physical bytes without the order they need. */
#include "sim.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>

/* The part of an unfinished operation that falls on one handle. */
typedef struct touch {
    struct touch *next, *previous, *next_of_operation;
    view *view; /* NULL once it no longer counts */
    const queue *queue;
    uint64_t number, from, to;
    bool writes;
} touch;

static void *claims;

static size_t count_ranges(const work *work) {
    return work->kind == WORK_DECLARED ? work->size / sizeof(simgpu_range) : 2;
}

/* Other work has a source and a target, and one that is not on a device is empty. */
static simgpu_range range_of(const work *work, size_t index) {
    if (work->kind == WORK_DECLARED) return ((const simgpu_range *)work->staged)[index];
    uint64_t address = index ? work->target : work->source;
    return (simgpu_range){address, address ? work->size : 0, .writes = index};
}

static CUresult check_range(const queue *queue, uint64_t address, uint64_t size, bool any_device) {
    CUcontext context = queue->context->owner;
    for (uint64_t at = address; at < address + size;) {
        const view *view = view_at(at);
        if (!view || !view->access) {
            violation(SIMGPU_BAD_ADDRESS, "work on %#" PRIx64 ", which is not mapped with access",
                      at);
            return CUDA_ERROR_ILLEGAL_ADDRESS;
        }
        bool by_peer = view->plain && context->peers >> view->physical->device & 1;
        DEMAND(any_device || by_peer || view->access >> context->device & 1);
        at = view->at.address + view->at.size;
    }
    return CUDA_SUCCESS;
}

CUresult hazards_check_access(const queue *queue, const work *work) {
    for (size_t i = 0; i < count_ranges(work); i++) {
        simgpu_range range = range_of(work, i);
        CHECK(check_range(queue, range.address, range.size, work->any_device));
    }
    return CUDA_SUCCESS;
}

static void check_order(const touch *earlier, const touch *later) {
    if (earlier->to <= later->from || later->to <= earlier->from ||
        earlier->number == later->number)
        return;
    uint64_t address = later->view->at.address + later->from;
    if (earlier->queue != later->queue) {
        if ((earlier->writes || later->writes) &&
            later->queue->of[earlier->queue->index].after < earlier->number)
            violation(SIMGPU_UNFENCED_STREAM, "work on %#" PRIx64 " races with another stream's",
                      address);
    } else if (earlier->view != later->view &&
               later->queue->of[later->queue->index].separated < earlier->number) {
        violation(SIMGPU_UNFENCED_ALIAS,
                  "work on %#" PRIx64
                  " follows work through another alias with no timed event between",
                  address);
    }
}

/* Whatever would conflict with `earlier` then conflicts with `later`, so the lists stay short. */
static bool supersedes(const touch *later, const touch *earlier) {
    return later->writes && later->view == earlier->view && later->queue == earlier->queue &&
           later->from <= earlier->from && earlier->to <= later->to;
}

static void forget(touch *touch) {
    LIST_REMOVE(&touch->view->physical->touches, touch);
    touch->view->touches--;
    touch->view = NULL;
}

static void begin_range(const queue *queue, operation *operation, uint64_t address, uint64_t size,
                        bool writes) {
    for (uint64_t at = address; at < address + size;) {
        view *view = view_at(at);
        uint64_t end = min_of(address + size, view->at.address + view->at.size);
        touch *fresh = sim_calloc(sizeof *fresh);
        *fresh = (touch){.next_of_operation = operation->touches,
                         .view = view,
                         .queue = queue,
                         .number = operation->number,
                         .from = at - view->at.address,
                         .to = end - view->at.address,
                         .writes = writes};
        for (touch *earlier = view->physical->touches; earlier; earlier = earlier->next) {
            check_order(earlier, fresh);
            if (supersedes(fresh, earlier)) forget(earlier);
        }
        LIST_PUSH(&view->physical->touches, fresh);
        operation->touches = fresh;
        view->touches++;
        at = end;
    }
}

void hazards_begin(const queue *queue, operation *operation) {
    for (size_t i = 0; i < count_ranges(&operation->work); i++) {
        simgpu_range range = range_of(&operation->work, i);
        begin_range(queue, operation, range.address, range.size, range.writes);
    }
}

void hazards_end(operation *operation) {
    for (touch *each = operation->touches, *next; each; each = next) {
        next = each->next_of_operation;
        if (each->view) forget(each);
        free(each);
    }
}

void hazards_unmapping(view *view) {
    physical *physical = view->physical;
    if (physical->claims && physical->claimed_through == view)
        violation(SIMGPU_EARLY_UNMAP, "%#" PRIx64 " is unmapped under a live block",
                  view->at.address);
    if (!view->touches) return;
    violation(SIMGPU_EARLY_UNMAP, "%#" PRIx64 " is unmapped while work on it is unfinished",
              view->at.address);
    for (touch *each = physical->touches; each; each = each->next)
        if (each->view == view) forget(each);
}

static void count_claim(uint64_t address, uint64_t size, bool claimed) {
    for (uint64_t at = address; at < address + size;) {
        const view *view = view_at(at);
        if (!view || !view->access) {
            violation(SIMGPU_BAD_ADDRESS, "the block at %#" PRIx64 " is not mapped with access",
                      address);
            return;
        }
        physical *physical = view->physical;
        if (claimed && physical->claims && physical->claimed_through != view)
            violation(SIMGPU_SHARED_BYTES,
                      "the block at %#" PRIx64
                      " lies on a handle with live blocks at another alias",
                      address);
        physical->claims += claimed ? 1 : UINT64_MAX;
        physical->claimed_through = view;
        at = view->at.address + view->at.size;
    }
}

void simgpu_claim(CUdeviceptr address, size_t size) {
    interval *block = sim_calloc(sizeof *block);
    *block = (interval){address, size};
    sim_lock();
    if (*(interval **)tsearch(block, &claims, interval_compare) == block) {
        count_claim(address, size, true);
    } else {
        free(block);
        violation(SIMGPU_SHARED_BYTES, "the block at %#llx overlaps a live one", address);
    }
    sim_unlock();
}

void simgpu_unclaim(CUdeviceptr address, size_t size) {
    sim_lock();
    interval **found = tfind(&(interval){address, size}, &claims, interval_compare);
    if (!found) abort();
    interval *block = *found;
    tdelete(block, &claims, interval_compare);
    count_claim(block->address, block->size, false);
    free(block);
    sim_unlock();
}
