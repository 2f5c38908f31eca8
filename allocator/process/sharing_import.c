/* The importing side. Imported memory is the exporter's, so it is no part of the heap or its limit.
 */
#include "policy/reclaim.h"
#include "process/sharing.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

/* The first `mapped` bytes of the reservation are mapped. */
typedef struct import {
    struct import *next, *previous;
    CUdeviceptr base;
    uint64_t size, mapped, block_offset;
    CUmemGenericAllocationHandle handle; /* while a piece is being mapped, and else 0 */
    bool is_segment, closed;
} import;

/* What is done stays done, so it can be repeated after a failure. */
static snug_status take_apart(import *import) {
    if (import->handle) TRY(CUDA(cuMemRelease, import->handle));
    import->handle = 0;
    if (import->mapped) TRY(CUDA(cuMemUnmap, import->base, import->mapped));
    import->mapped = 0;
    if (!import->base) return SNUG_OK;
    return import->is_segment ? CUDA(cuIpcCloseMemHandle, import->base)
                              : CUDA(cuMemAddressFree, import->base, import->size);
}

/* An import that the driver will not let go of is left to a later close. */
static snug_status discard(device *device, import *import) {
    snug_status status = take_apart(import);
    import->closed = true;
    if (status == SNUG_OK)
        libc.free(import);
    else
        LIST_PUSH(&device->imports, import);
    return status;
}

static snug_status map_piece(import *import, const piece *piece, int descriptor) {
    if (!import->base) {
        TRY(CUDA(cuMemAddressReserve, &import->base, piece->total, 0, 0, 0));
        import->size = piece->total;
        import->block_offset = piece->block_offset;
    }
    TRY(CUDA(cuMemImportFromShareableHandle, &import->handle, (void *)(intptr_t)descriptor,
             CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
    TRY(CUDA(cuMemMap, import->base + import->mapped, piece->size, 0, import->handle, 0));
    import->mapped += piece->size;
    TRY(CUDA(cuMemRelease, import->handle)); /* the mapping keeps the memory */
    import->handle = 0;
    return SNUG_OK;
}

static snug_status receive(import *import, const snug_ticket *ticket, int connection) {
    struct sockaddr_un address;
    socklen_t length = socket_address(ticket->server, &address);
    if (connection < 0 ||
        TEMP_FAILURE_RETRY(connect(connection, (struct sockaddr *)&address, length)))
        return FAIL(
            SNUG_ERROR_INVALID_POINTER,
            "the process that shared this memory has ended, or is in another network namespace");
    if (!socket_vet(connection))
        return FAIL(SNUG_ERROR_INVALID_POINTER,
                    "memory is shared only between processes of the same user");
    bool asked = TEMP_FAILURE_RETRY(send(connection, ticket, sizeof *ticket, MSG_NOSIGNAL)) ==
                 sizeof *ticket;
    do {
        piece piece;
        int descriptor = asked ? socket_receive(connection, &piece, sizeof piece) : -1;
        if (descriptor < 0)
            return FAIL(SNUG_ERROR_INVALID_POINTER,
                        "the process that shared this memory has freed it or ended");
        snug_status status = map_piece(import, &piece, descriptor);
        close(descriptor);
        TRY(status);
    } while (import->mapped < import->size);
    return SNUG_OK;
}

static snug_status open_segment(import *import, const snug_ticket *ticket) {
    CUipcMemHandle handle;
    memcpy(&handle, ticket->segment, sizeof handle);
    import->is_segment = true;
    import->block_offset = ticket->offset;
    return CUDA(cuIpcOpenMemHandle, &import->base, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
}

static snug_status open_mapped_unlocking(device *device, import *import,
                                         const snug_ticket *ticket) {
    const backing *backing = &device->heap.backing;
    lock_release(&device->heap.lock);
    int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    snug_status status = receive(import, ticket, connection);
    if (connection >= 0) close(connection);
    lock_acquire(&device->heap.lock);
    TRY(status);
    TRY(CUDA(cuMemSetAccess, import->base, import->size, backing->access, 1));
    /* The memory may lie on a third device, which a peer of this one cannot reach. */
    for (size_t peer = 1; peer < backing->access_count; peer++)
        driver.cuMemSetAccess(import->base, import->size, &backing->access[peer], 1);
    return SNUG_OK;
}

void sharing_add_peer(const device *device, CUdevice peer) {
    CUmemAccessDesc access = source_access_for(peer);
    for (const import *each = device->imports; each; each = each->next)
        if (!each->is_segment && !each->closed)
            driver.cuMemSetAccess(each->base, each->size, &access, 1);
}

snug_status snug_open_shared(const snug_ticket *ticket, int ordinal, void **ptr) {
    session session;
    import *fresh;
    TRY(session_begin(&session, ordinal));
    device *device = session.device;
    snug_status status = driver.cuMemImportFromShareableHandle && driver.cuIpcOpenMemHandle
                             ? NEW(fresh, 1)
                             : FAIL(SNUG_ERROR_NO_DRIVER, "this driver cannot import memory");
    if (status != SNUG_OK) return session_end(&session, status);
    status =
        ticket->server ? open_mapped_unlocking(device, fresh, ticket) : open_segment(fresh, ticket);
    if (status == SNUG_OK) {
        LIST_PUSH(&device->imports, fresh);
        *ptr = (void *)(uintptr_t)(fresh->base + fresh->block_offset);
    } else {
        (void)discard(device, fresh);
    }
    return session_end(&session, status);
}

/* During a capture the unmapping is left to a later close. */
static snug_status close_import_unlocking(device *device, const void *ptr) {
    import *closing = NULL;
    for (import *each = device->imports, *next; each; each = next) {
        next = each->next;
        /* The driver gives a segment that is opened twice the same address, and counts the opens.
         */
        if (!each->closed && each->base + each->block_offset == (uintptr_t)ptr) {
            each->closed = true;
            ptr = NULL;
        }
        if (!each->closed) continue;
        LIST_REMOVE(&device->imports, each);
        LIST_PUSH(&closing, each);
    }
    snug_status status = reclaim_synchronize_unlocking(&device->heap);
    for (import *next; closing; closing = next) {
        next = closing->next;
        if (status == SNUG_OK)
            status = discard(device, closing);
        else
            LIST_PUSH(&device->imports, closing);
    }
    return status == SNUG_ERROR_CAPTURE ? SNUG_OK : status;
}

snug_status snug_close_shared(int ordinal, void *ptr) {
    session session;
    TRY(session_begin(&session, ordinal));
    return session_end(&session, close_import_unlocking(session.device, ptr));
}
