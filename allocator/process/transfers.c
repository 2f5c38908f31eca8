#include "process/transfers.h"

#include "heap/frees.h"
#include "process/overflow.h"

/* Begins a session on the heap of the named block, and gives the block, if that is still live. */
static span *begin_on_block(session *session, block_name name) {
    device *owner;
    span **link = devices_lock_block(name.ptr, &owner);
    if (!link) return NULL;
    if ((*link)->born == name.born) return session_begin_locked(session, owner) ? NULL : *link;
    lock_release(&owner->heap.lock);
    return NULL;
}

static bool is_programs(const lane *lane) { return lane->lasting && !lane->fence.foreign_context; }

/* An event from outside would ruin a capture, and the streams of other contexts are not followed.
 */
static snug_status check_streams(const heap *heap) {
    if (heap->pools.captures || heap->lanes.has_other_contexts)
        return FAIL(SNUG_ERROR_CAPTURE, "nothing moves during a capture, or beside other contexts");
    for (const lane *lane = heap->lanes.all; lane; lane = lane->next)
        if (is_programs(lane)) TRY(fence_check_not_capturing(lane->fence.stream));
    return SNUG_OK;
}

/* ---- Timing the waits, for the line at exit ---- */

static void time_waits(transfers *transfers) {
    for (transfer *oldest; (oldest = transfers->first_landed);) {
        float ms = 0;
        if (driver.cuEventQuery(oldest->wanted) || driver.cuEventQuery(oldest->done)) return;
        if (driver.cuEventElapsedTime &&
            driver.cuEventElapsedTime(&ms, oldest->wanted, oldest->done) == CUDA_SUCCESS) {
            transfers->waited_us += ms > 0 ? (uint64_t)(ms * 1000) : 0;
            transfers->timed++;
        }
        transfers->first_landed = oldest->next;
        oldest->next = transfers->spare;
        transfers->spare = oldest;
    }
}

/* Leaves a transfer with both its events in `spare`. */
static snug_status stock(transfers *transfers, direction direction) {
    if (!transfers->streams[direction])
        TRY(CUDA(cuStreamCreate, &transfers->streams[direction], CU_STREAM_NON_BLOCKING));
    if (!transfers->ready) TRY(CUDA(cuEventCreate, &transfers->ready, CU_EVENT_DISABLE_TIMING));
    time_waits(transfers);
    if (!transfers->spare) TRY(NEW(transfers->spare, 1));
    transfer *next = transfers->spare;
    if (!next->done) TRY(CUDA(cuEventCreate, &next->done, CU_EVENT_DEFAULT));
    return next->wanted ? SNUG_OK : CUDA(cuEventCreate, &next->wanted, CU_EVENT_DEFAULT);
}

/* ---- Starting ---- */

/* This covers both the writes to the source, and the work on whatever the target was before. */
static snug_status follow_the_program(transfers *transfers, direction direction) {
    const heap *heap = &transfers->device->heap;
    TRY(check_streams(heap));
    TRY(stock(transfers, direction));
    for (const lane *lane = heap->lanes.all; lane; lane = lane->next) {
        if (!is_programs(lane)) continue;
        TRY(CUDA(cuEventRecord, transfers->ready, lane->fence.stream));
        TRY(CUDA(cuStreamWaitEvent, transfers->streams[direction], transfers->ready, 0));
    }
    return SNUG_OK;
}

static snug_status record_side_use(heap *heap, span *block, CUstream side) {
    lane *user;
    TRY(lanes_resolve(&heap->lanes, side, &user));
    return frees_record_use(block, user);
}

/* The source's lock is held, so a free of it on another thread comes after the copy's submission.
 */
static snug_status submit(heap *heap, span *source, const transfer *transfer, CUstream side) {
    TRY(record_side_use(heap, source, side));
    TRY(CUDA(cuMemcpyAsync, (uintptr_t)transfer->to.ptr, source->address, source->requested, side));
    return CUDA(cuEventRecord, transfer->done, side);
}

static snug_status copy(transfers *transfers, direction direction, block_name from, void *to,
                        transfer **started) {
    session session;
    device *owner;
    TRY(session_begin(&session, transfers->device->heap.ordinal));
    TRY(session_end(&session, follow_the_program(transfers, direction)));
    CUstream side = transfers->streams[direction];
    transfer *next = transfers->spare;

    span *target = *devices_lock_block(to, &owner);
    *next = (transfer){next->next, direction, from, {to, target->born}, next->done, next->wanted};
    TRY(session_begin_locked(&session, owner));
    TRY(session_end(&session, record_side_use(&owner->heap, target, side)));

    span *source = begin_on_block(&session, from);
    if (!source) return SNUG_OK;
    TRY(session_end(&session, submit(&session.device->heap, source, next, side)));
    transfers->spare = next->next;
    *started = next;
    return SNUG_OK;
}

snug_status transfers_start(transfers *transfers, direction direction, block_name from,
                            transfer **started) {
    session session;
    void *to = NULL;
    const span *source = begin_on_block(&session, from);
    if (!source) return SNUG_OK;
    /* A new block would not inherit the recorded uses or the marks. */
    bool can_move = !source->uses && !source->marks && is_programs(source->lane);
    void *stream = lane_stream(source->lane);
    uint64_t size = source->requested;
    snug_account account = source->account;
    session_end(&session, SNUG_OK);
    if (!can_move) return SNUG_OK;

    TRY(session_begin(&session, transfers->device->heap.ordinal));
    request request = device_request(session.device, account, size);
    snug_status status = check_streams(&session.device->heap);
    if (status == SNUG_OK)
        status =
            overflow_place_unlocking(session.device, &request, stream, direction == TO_HOST, &to);
    TRY(session_end(&session, status));
    if (to) status = copy(transfers, direction, from, to, started);
    if (!*started) (void)snug_free_eventually(to);
    return status;
}

/* ---- Landing ---- */

static snug_status hold_the_program(const heap *heap, CUevent until) {
    for (const lane *lane = heap->lanes.all; lane; lane = lane->next)
        if (is_programs(lane)) TRY(CUDA(cuStreamWaitEvent, lane->fence.stream, until, 0));
    return SNUG_OK;
}

static snug_status await(transfers *transfers, const transfer *transfer, void *own_stream) {
    const heap *heap = &transfers->device->heap;
    TRY(check_streams(heap));
    TRY(CUDA(cuEventRecord, transfer->wanted, own_stream));
    return hold_the_program(heap, transfer->done);
}

/* The block's own stream waits for the copy, so its memory can be reused the moment it is freed.
 * Gives whether the block is live and has no other use, and no mark. */
static bool forget_side_use(block_name name, CUstream side) {
    session session;
    span *block = begin_on_block(&session, name);
    if (!block) return false;
    frees_forget_use(block, side);
    bool is_alone = !block->uses && !block->marks;
    session_end(&session, SNUG_OK);
    return is_alone;
}

bool transfers_land(transfers *transfers, transfer *transfer) {
    session session;
    snug_range target;
    bool awaited = snug_describe(transfer->to.ptr, &target) == SNUG_OK &&
                   session_begin(&session, target.device) == SNUG_OK &&
                   session_end(&session, await(transfers, transfer, target.stream)) == SNUG_OK;
    transfer->next = awaited ? NULL : transfers->spare;
    if (!awaited) {
        transfers->spare = transfer;
        return false;
    }
    *(transfers->first_landed ? &transfers->last_landed->next : &transfers->first_landed) =
        transfer;
    transfers->last_landed = transfer;
    transfers->landed++;
    CUstream side = transfers->streams[transfer->direction];
    return forget_side_use(transfer->to, side) && forget_side_use(transfer->from, side);
}

static snug_status admit(transfers *transfers, heap *heap, void *stream) {
    if (lanes_find_lasting(&heap->lanes, stream)) return SNUG_OK;
    /* A capture runs nothing, and the stream that replays it is admitted in its own right. */
    if (fence_check_not_capturing(stream) != SNUG_OK) return SNUG_OK;
    for (direction each = 0; each < DIRECTIONS && transfers->ready; each++) {
        if (!transfers->streams[each]) continue;
        TRY(CUDA(cuEventRecord, transfers->ready, transfers->streams[each]));
        TRY(CUDA(cuStreamWaitEvent, stream, transfers->ready, 0));
    }
    return lanes_vouch(&heap->lanes, stream);
}

snug_status transfers_admit_stream(transfers *transfers, void *stream) {
    session session;
    TRY(session_begin(&session, transfers->device->heap.ordinal));
    return session_end(&session, admit(transfers, &session.device->heap, stream));
}
