/* Where bytes come from. All kinds of memory stand behind this one interface: the device's mapped
 * memory, the host's, plain cuMemAlloc segments, and those of a user's own allocator. */
#ifndef SNUG_SOURCE_H
#define SNUG_SOURCE_H

#include "platform/driver.h"
#include "snug_framework.h"

typedef struct source source;

struct source {
    /* Gives the driver's handle or, if the source is not `mapped`, a segment's address. A refusal
     * for want of memory is no error: `*id` is then 0. */
    snug_status (*create)(const source *source, uint64_t size, void *stream, uint64_t *id);
    snug_status (*release)(const source *source, uint64_t id, uint64_t size, void *stream);
    /* The bytes that it could give now, when snug holds `held` of them already. */
    snug_status (*available)(const source *source, uint64_t held, uint64_t *bytes);

    bool mapped;     /* its handles can be put at any address, and so can move */
    bool may_block;  /* its calls may wait for the device or call snug, so no lock may be held */
    bool is_host;    /* kernels reach it over the link, and it is slow to create */
    bool is_foreign; /* its owner may put it to sleep, so it says nothing about the device's room */
    uint64_t granule;
    CUmemAllocationProp properties; /* of mapped memory */
    snug_pool_source user;
};

/* Each needs the device's context to be current. `mapped` is false if the device has no virtual
 * memory management. */
snug_status source_start_device(source *source, CUdevice device);
snug_status source_start_host(source *source, CUdevice device);
void source_start_plain(source *source, CUdevice device);
void source_start_user(source *source, const snug_pool_source *user);

/* Whether the driver claims that host memory can stand behind the device's addresses. */
bool source_host_is_offered(CUdevice device);

/* Whether the device's memory is the host's. */
bool source_is_integrated(CUdevice device);

CUmemAccessDesc source_access_for(CUdevice device);

/* Creates one granule, grants `access` to it and gives it back, since attributes promise more than
 * some platforms keep. SNUG_ERROR_OUT_OF_MEMORY leaves the question open. */
snug_status source_probe(const source *source, const CUmemAccessDesc *access, size_t count);

#endif
