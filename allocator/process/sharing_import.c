/* The importing side. Imported memory is the exporter's, so it is no part of the heap or its limit.
 */
#include "policy/pool.h"
#include "process/sharing.h"

#include <errno.h>
#include <unistd.h>

/* The first `mapped` bytes of the reservation are mapped. */
typedef struct import {
    struct import *next, *previous;
    CUdeviceptr base;
    uint64_t size, mapped, block_offset;
    bool closed;
} import;

static void discard(import *import) {
    if (import->mapped) driver.cuMemUnmap(import->base, import->mapped);
    if (import->base) driver.cuMemAddressFree(import->base, import->size);
    libc.free(import);
}

static snug_status map_piece(import *import, const piece *piece, int descriptor) {
    CUmemGenericAllocationHandle handle;
    if (!import->base) {
        TRY(CUDA(cuMemAddressReserve, &import->base, piece->total, 0, 0, 0));
        import->size = piece->total;
        import->block_offset = piece->block_offset;
    }
    TRY(CUDA(cuMemImportFromShareableHandle, &handle, (void *)(intptr_t)descriptor,
             CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR));
    snug_status status = CUDA(cuMemMap, import->base + import->mapped, piece->size, 0, handle, 0);
    if (status == SNUG_OK) import->mapped += piece->size;
    driver.cuMemRelease(handle); /* the mapping keeps the memory */
    return status;
}

static snug_status receive(import *import, const snug_ticket *ticket, int connection) {
    struct sockaddr_un address;
    socklen_t length = sharing_address(ticket->server, &address);
    if (connection < 0 ||
        TEMP_FAILURE_RETRY(connect(connection, (struct sockaddr *)&address, length)))
        return FAIL(
            SNUG_ERROR_INVALID_POINTER,
            "the process that shared this memory has ended, or is in another network namespace");
    if (!sharing_vet(connection))
        return FAIL(SNUG_ERROR_INVALID_POINTER,
                    "memory is shared only between processes of the same user");
    bool asked = TEMP_FAILURE_RETRY(send(connection, ticket, sizeof *ticket, MSG_NOSIGNAL)) ==
                 sizeof *ticket;
    do {
        piece piece;
        int descriptor = asked ? sharing_receive(connection, &piece) : -1;
        if (descriptor < 0)
            return FAIL(SNUG_ERROR_INVALID_POINTER,
                        "the process that shared this memory has freed it or ended");
        snug_status status = map_piece(import, &piece, descriptor);
        close(descriptor);
        TRY(status);
    } while (import->mapped < import->size);
    return SNUG_OK;
}

snug_status snug_open_shared(const snug_ticket *ticket, int ordinal, void **ptr) {
    session session;
    import *fresh;
    TRY(session_begin(&session, ordinal));
    device *device = session.device;
    const backing *backing = &device->heap.backing;
    snug_status status = driver.cuMemImportFromShareableHandle
                             ? NEW(fresh, 1)
                             : FAIL(SNUG_ERROR_NO_DRIVER, "this driver cannot import memory");
    if (status != SNUG_OK) return session_end(&session, status);

    lock_release(&device->heap.lock);
    int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    status = receive(fresh, ticket, connection);
    if (connection >= 0) close(connection);
    lock_acquire(&device->heap.lock);

    if (status == SNUG_OK)
        status =
            CUDA(cuMemSetAccess, fresh->base, fresh->size, backing->access, backing->access_count);
    if (status == SNUG_OK) {
        LIST_PUSH(&device->imports, fresh);
        *ptr = (void *)(uintptr_t)(fresh->base + fresh->block_offset);
    } else {
        discard(fresh);
    }
    return session_end(&session, status);
}

/* During a capture the unmapping is left to a later close. */
static snug_status close_import(device *device, const void *ptr) {
    import *closing = NULL;
    for (import *each = device->imports, *next; each; each = next) {
        next = each->next;
        each->closed |= each->base + each->block_offset == (uintptr_t)ptr;
        if (!each->closed) continue;
        LIST_REMOVE(&device->imports, each);
        LIST_PUSH(&closing, each);
    }
    snug_status status = pool_synchronize(&device->heap);
    for (import *next; closing; closing = next) {
        next = closing->next;
        if (status == SNUG_OK)
            discard(closing);
        else
            LIST_PUSH(&device->imports, closing);
    }
    return status == SNUG_ERROR_CAPTURE ? SNUG_OK : status;
}

snug_status snug_close_shared(int ordinal, void *ptr) {
    session session;
    TRY(session_begin(&session, ordinal));
    return session_end(&session, close_import(session.device, ptr));
}
