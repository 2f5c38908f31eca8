/* The exporting side: a thread, started at the first share, that hands out descriptors. */
#include "platform/thread.h"
#include "process/sharing.h"

#include <errno.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

enum { ACCEPT_RETRY_NS = 10000000 };

static lock server_lock;
static int listener = -1;
static struct { uint64_t name, secret; } server;

/* The block is looked up for each piece, since the lock cannot be held while sending. */
static snug_status export_piece(const snug_ticket *ticket, uint64_t address, piece *piece,
                                int *descriptor) {
    device *device;
    span **link = devices_lock_block((void *)(uintptr_t)ticket->address, &device);
    if (!link) return SNUG_ERROR_INVALID_POINTER;
    const span *block = *link;
    const backing *backing = &device->heap.backing;
    if (block->size != ticket->size || is_segment(block->region))
        return devices_unlock(device, SNUG_ERROR_INVALID_POINTER);
    uint64_t first = backing_mapping_at(backing, block->region, block->address)->address;
    const mapping *mapping = backing_mapping_at(backing, block->region, address);
    *piece = (__typeof__(*piece)){
        .start = mapping->address - first,
        .size = mapping->handle->size,
        .block_offset = block->address - first,
        .total =
            mapping_end(backing_mapping_at(backing, block->region, span_end(block) - 1)) - first};
    return devices_unlock(device,
                          CUDA(cuMemExportToShareableHandle, descriptor, mapping->handle->id,
                               CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0));
}

static void answer(int connection) {
    snug_ticket ticket;
    if (!socket_vet(connection) || recv(connection, &ticket, sizeof ticket, 0) != sizeof ticket ||
        ticket.secret != server.secret)
        return;
    piece piece = {0};
    int descriptor = -1;
    for (uint64_t at = ticket.address; at - ticket.address < ticket.size &&
                                       export_piece(&ticket, at, &piece, &descriptor) == SNUG_OK;) {
        bool sent = socket_send(connection, &piece, sizeof piece, descriptor);
        close(descriptor);
        if (!sent) return;
        at = ticket.address - piece.block_offset + piece.start + piece.size;
    }
}

static void *serve(void *unused) {
    for (;;) {
        int connection = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        if (connection < 0) {
            libc.sleep_ns(ACCEPT_RETRY_NS);
            continue;
        }
        answer(connection);
        close(connection);
    }
    return unused;
}

/* A child that kept the socket would leave importers waiting after the parent has gone. */
static void close_in_child(void) {
    if (listener >= 0) close(listener);
    listener = -1;
}

static snug_status start_server(void) {
    struct sockaddr_un address;
    if (listener >= 0) return SNUG_OK;
    bool listening =
        getrandom(&server, sizeof server, 0) == sizeof server &&
        (listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0)) >= 0 &&
        !bind(listener, (struct sockaddr *)&address, socket_address(server.name, &address)) &&
        !listen(listener, SOMAXCONN);
    int error = listening ? thread_start(serve) : errno;
    if (!error) {
        pthread_atfork(NULL, NULL, close_in_child);
        return SNUG_OK;
    }
    close_in_child();
    return FAIL(SNUG_ERROR_HOST_MEMORY, "the socket for sharing memory could not be opened: %s",
                strerror(error));
}

/* Plain memory travels by the driver's own handle, as it does with PyTorch's allocator. */
static snug_status share_segment(const snug_range *block, snug_ticket *ticket) {
    CUipcMemHandle handle;
    session session;
    if (!driver.cuIpcGetMemHandle)
        return FAIL(SNUG_ERROR_NO_DRIVER, "this driver cannot export memory");
    TRY(session_begin(&session, block->device));
    TRY(session_end(&session, CUDA(cuIpcGetMemHandle, &handle, (uintptr_t)block->region)));
    *ticket = (snug_ticket){.offset = (uintptr_t)block->ptr - (uintptr_t)block->region};
    _Static_assert(sizeof handle == sizeof ticket->segment, "a ticket holds the driver's handle");
    memcpy(ticket->segment, &handle, sizeof handle);
    return SNUG_OK;
}

static snug_status mark_exported(const void *ptr) {
    device *device;
    span **link = devices_lock_block(ptr, &device);
    if (!link)
        return FAIL(SNUG_ERROR_INVALID_POINTER, "%p was freed while it was being shared", ptr);
    if (device->heap.detours & DETOUR_PAUSED && !((*link)->marks & BLOCK_EXPORTED))
        return devices_unlock(
            device, FAIL(SNUG_ERROR_PAUSED, "%p cannot be shared while it is paused", ptr));
    (*link)->marks |= BLOCK_EXPORTED;
    return devices_unlock(device, SNUG_OK);
}

snug_status snug_share(const void *ptr, snug_ticket *ticket) {
    snug_range block;
    TRY(snug_describe(ptr, &block));
    if (block.segment) return share_segment(&block, ticket);
    if (block.on_host ||
        !devices_started[block.device]->heap.backing.own.properties.requestedHandleTypes)
        return FAIL(SNUG_ERROR_INVALID_POINTER, "%p cannot be shared: %s", ptr,
                    block.on_host ? "it has overflowed to host memory"
                                  : "this device cannot export memory");
    TRY(mark_exported(ptr));
    lock_acquire(&server_lock);
    snug_status status = start_server();
    *ticket = (snug_ticket){.server = server.name,
                            .secret = server.secret,
                            .address = (uintptr_t)ptr,
                            .size = block.size};
    lock_release(&server_lock);
    return status;
}
