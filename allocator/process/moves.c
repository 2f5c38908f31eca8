#include "process/moves.h"

#include "insight/trace.h"
#include "policy/reclaim.h"
#include "policy/steps.h"
#include "process/overflow.h"
#include "process/transfers.h"
#include "snug_moves.h"

/* Each of these divides the device's capacity. */
enum {
    SLACK_SHARE = 64,    /* stays free, since a heap that is full to the brim remaps all the time */
    MOST_LOST_SHARE = 8, /* bounds what stays free because requests have failed beside it */
    SMALLEST_SHARE = 2048, /* a block below both this and 1 MiB is not worth a copy */
    FIRST_RISE_SHARE = 4   /* stays free in a backward pass that has no precedent */
};

/* Moving is over after this many steps that needed none, or operators in a row that saved nothing.
 */
enum { CALM_STEPS = 3, CALM_OPERATORS = 100000 };

/* A block that the program still holds is asked about again after this share of its age. */
enum { RETRY_SHARE = 8 };
enum { LOST_DECAY_STEPS = 32 };

typedef enum { RESIDENT, LEAVING, AWAY, ARRIVING, PLACES } place;

struct snug_saved {
    snug_saved *next, *previous; /* newer and older, by their latest saves */
    struct moves *moves;
    void *owner;
    block_name block;
    uint64_t size, first_born;
    place place;
    transfer *transfer;          /* while it is leaving or arriving */
    uint64_t saved_at, retry_at; /* in saves */
    uint64_t needed_at;          /* in nodes */
};

/* The framework makes one call at a time, which guards all of this but the atomics. */
typedef struct moves {
    transfers transfers;
    snug_saved *oldest, *newest;
    _Atomic uint64_t bytes[PLACES];
    _Atomic uint64_t highest_demand; /* that allocations have seen since it was last taken */
    _Atomic uint64_t lost; /* lately free, but in parts of pages that a request could not use */
    _Atomic uint64_t bytes_out, steps_with_moves;
    atomic_bool is_on, has_failed_in_step;
    atomic_bool is_useless; /* a whole step was short of room, and nothing could move */
    bool has_unknown_stream, has_moved_in_step;
    uint64_t saves, nodes, calm_steps, calm_operators;
    uint64_t whole_steps; /* the one in which moving began is not whole */
    steps steps;
} moves;

static const snug_mover *_Atomic mover;
static void (*_Atomic loader)(void);
static atomic_bool is_forbidden;
static moves *_Atomic of_device[MAX_DEVICES];

void snug_set_mover(const snug_mover *chosen) { mover = chosen; }
void snug_set_mover_loader(void (*load)(void)) { loader = load; }
void snug_allow_moves(bool allowed) { is_forbidden = !allowed; }

static const snug_mover *loaded_mover(void) {
    void (*load)(void) = mover ? NULL : atomic_exchange(&loader, NULL);
    if (load) load();
    return mover;
}

static moves *moves_of(int ordinal) {
    moves *moves = (unsigned)ordinal < MAX_DEVICES ? of_device[ordinal] : NULL;
    return moves && moves->is_on ? moves : NULL;
}

/* ---- How full the device is ---- */

typedef struct {
    uint64_t live, room;  /* `room` is the most that should be live */
    uint64_t captured_at; /* in bytes allocated; UINT64_MAX during a capture or a pause */
} reading;

static reading read_locked(const moves *moves) {
    const device *device = moves->transfers.device;
    uint64_t capacity = device->overflow.capacity;
    return (reading){device->heap.usage.live,
                     minus_or_zero(capacity, max_of(capacity / SLACK_SHARE, moves->lost)),
                     device->heap.pools.captures || device->heap.detours & DETOUR_PAUSED
                         ? UINT64_MAX
                         : device->heap.pools.last_ended_at};
}

static reading read_device(const moves *moves) {
    device *device = moves->transfers.device;
    lock_acquire(&device->heap.lock);
    reading now = read_locked(moves);
    lock_release(&device->heap.lock);
    return now;
}

static uint64_t demand(const moves *moves, uint64_t live) { return live + moves->bytes[AWAY]; }

static uint64_t take_demand(moves *moves) {
    steps_note_demand(&moves->steps, atomic_exchange(&moves->highest_demand, 0));
    return demand(moves, read_device(moves).live);
}

/* Gives whether the request needs room to be made. The device's lock is held. */
static bool note_request(moves *moves, uint64_t size, bool has_failed) {
    reading now = read_locked(moves);
    uint64_t capacity = moves->transfers.device->overflow.capacity;
    moves->highest_demand = max_of(moves->highest_demand, demand(moves, now.live) + size);
    if (!has_failed) return now.live + size > now.room;
    moves->has_failed_in_step = true;
    if (now.live + size <= now.room)
        moves->lost =
            min_of(capacity - now.live - size + capacity / SLACK_SHARE, capacity / MOST_LOST_SHARE);
    return true;
}

bool moves_make_room_unlocking(device *device, const request *request, bool has_failed) {
    moves *moves = moves_of(device->heap.ordinal);
    /* A trace says what the program needs, which the copies would add to. */
    if (is_forbidden || trace_is_open() || request->account != SNUG_ACCOUNT_PYTORCH ||
        request->requested > device->overflow.capacity)
        return false;
    if (!(moves ? note_request(moves, request->requested, has_failed) : has_failed)) return false;
    lock_release(&device->heap.lock);
    const snug_mover *framework = loaded_mover();
    bool freed =
        framework && framework->on_shortage(device->heap.ordinal, request->requested, has_failed);
    lock_acquire(&device->heap.lock);
    return freed;
}

bool moves_are_helping(const device *device) {
    const moves *moves = moves_of(device->heap.ordinal);
    return moves && !is_forbidden && !moves->is_useless;
}

/* ---- One block's moves ---- */

static void put(snug_saved *saved, place place) {
    saved->moves->bytes[saved->place] -= saved->size;
    saved->moves->bytes[saved->place = place] += saved->size;
}

/* A graph that was captured during the block's life may have its address built in. */
static bool may_move(const snug_saved *saved) {
    return !saved->moves->has_unknown_stream &&
           saved->first_born >= read_device(saved->moves).captured_at;
}

/* A failure of the driver here only keeps the block where it is. The program's next call meets it.
 */
static bool start(snug_saved *saved) {
    direction direction = saved->place == RESIDENT ? TO_HOST : TO_DEVICE;
    if (is_forbidden || !may_move(saved) || !mover->seal(saved->owner)) return false;
    (void)transfers_start(&saved->moves->transfers, direction, saved->block, &saved->transfer);
    if (saved->transfer) put(saved, direction == TO_HOST ? LEAVING : ARRIVING);
    return saved->transfer;
}

static void note_departure(moves *moves, uint64_t size) {
    moves->bytes_out += size;
    moves->steps_with_moves += !moves->has_moved_in_step;
    moves->has_moved_in_step = true;
    overflow_note_pressure(moves->transfers.device);
}

/* Gives whether the block has changed sides, which it does only if that is `wanted`. */
static bool finish(snug_saved *saved, bool wanted) {
    block_name copy = saved->transfer->to;
    bool was_leaving = saved->place == LEAVING;
    bool moved = transfers_land(&saved->moves->transfers, saved->transfer) && wanted &&
                 may_move(saved) && mover->repoint(saved->owner, copy.ptr);
    saved->transfer = NULL;
    if (moved)
        saved->block = copy;
    else
        (void)snug_free_eventually(copy.ptr);
    put(saved, was_leaving == moved ? AWAY : RESIDENT);
    if (moved && was_leaving) note_departure(saved->moves, saved->size);
    return moved;
}

void snug_saved_hold_still(snug_saved *saved) {
    if (saved->transfer) finish(saved, false);
}

/* ---- The list of saved blocks ---- */

static void unlink_saved(moves *moves, const snug_saved *saved) {
    *(saved->previous ? &saved->previous->next : &moves->oldest) = saved->next;
    *(saved->next ? &saved->next->previous : &moves->newest) = saved->previous;
}

static void append(moves *moves, snug_saved *saved) {
    saved->previous = moves->newest;
    saved->next = NULL;
    *(moves->newest ? &moves->newest->next : &moves->oldest) = saved;
    moves->newest = saved;
    saved->saved_at = saved->retry_at = moves->saves;
}

static snug_saved *admit(moves *moves, void *ptr, void *owner) {
    device *holder;
    snug_saved *saved = NULL;
    span **link = devices_lock_block(ptr, &holder);
    if (!link) return NULL;
    const span *block = *link;
    if (holder == moves->transfers.device && !block->lane->pool &&
        block->size >= min_of(MIB, holder->overflow.capacity / SMALLEST_SHARE) &&
        NEW(saved, 1) == SNUG_OK) {
        *saved = (snug_saved){.moves = moves,
                              .owner = owner,
                              .block = {ptr, block->born},
                              .size = block->size,
                              .first_born = block->born};
        moves->bytes[RESIDENT] += saved->size;
    }
    lock_release(&holder->heap.lock);
    return saved;
}

/* A limit may have been raised, or a neighbour have left, which no failure would show. */
static void measure_capacity(device *device) {
    session session;
    if (session_begin(&session, device->heap.ordinal) == SNUG_OK)
        session_end(&session, overflow_measure_capacity(device, SNUG_ACCOUNT_PYTORCH));
}

static void begin_step(moves *moves) {
    measure_capacity(moves->transfers.device);
    moves->lost -= moves->lost / LOST_DECAY_STEPS;
    steps_begin_next(&moves->steps);
    moves->highest_demand = 0;
    bool was_short = atomic_exchange(&moves->has_failed_in_step, false);
    moves->is_useless = moves->whole_steps++ && was_short && !moves->has_moved_in_step;
    moves->calm_steps = was_short || moves->has_moved_in_step ? 0 : moves->calm_steps + 1;
    moves->has_moved_in_step = false;
    moves->nodes++; /* no block counts as needed by the running node */
}

void snug_saved_note(int ordinal, void *block, void *owner, bool late, snug_saved **saved) {
    moves *moves = moves_of(ordinal);
    if (!moves) return;
    if (!late && steps_current(&moves->steps)->nodes) begin_step(moves);
    bool is_new = !*saved;
    if (is_new)
        *saved = admit(moves, block, owner);
    else
        unlink_saved(moves, *saved);
    moves->saves++;
    moves->calm_operators = 0;
    if (*saved) append(moves, *saved);
    steps_note_save(&moves->steps, is_new && *saved ? (*saved)->size : 0, take_demand(moves));
}

void snug_saved_forget(snug_saved *saved) {
    snug_saved_hold_still(saved);
    saved->moves->bytes[saved->place] -= saved->size;
    unlink_saved(saved->moves, saved);
    libc.free(saved);
}

/* ---- The decisions ---- */

static bool is_idle(const snug_saved *saved, place place) {
    return saved->place == place && saved->needed_at != saved->moves->nodes;
}

void snug_moves_forward(int ordinal) {
    moves *moves = moves_of(ordinal);
    if (!moves) return;
    moves->calm_operators++;
    if (steps_current(&moves->steps)->nodes) return;
    uint64_t excess = minus_or_zero(steps_expected_peak(&moves->steps), read_device(moves).room);
    for (snug_saved *each = moves->oldest;
         each && moves->bytes[LEAVING] + moves->bytes[AWAY] < excess; each = each->next)
        if (each->place == RESIDENT && each->retry_at <= moves->saves && !start(each))
            each->retry_at = moves->saves + (moves->saves - each->saved_at) / RETRY_SHARE;
}

/* Frees one block's worth of the device, at the least cost: a copy out that is under way, or else
 * the copy back that is needed last, or else a new copy out. */
static bool free_one(moves *moves) {
    for (snug_saved *each = moves->oldest; each && moves->bytes[LEAVING]; each = each->next)
        if (is_idle(each, LEAVING) && finish(each, true)) return true;
    for (snug_saved *each = moves->oldest; each && moves->bytes[ARRIVING]; each = each->next)
        if (is_idle(each, ARRIVING)) return !finish(each, false);
    for (snug_saved *each = moves->oldest; each; each = each->next)
        if (is_idle(each, RESIDENT) && start(each) && finish(each, true)) return true;
    return false;
}

bool snug_moves_make_room(int ordinal, size_t size, bool has_failed) {
    moves *moves = moves_of(ordinal);
    bool freed = false;
    while (moves) {
        reading now = read_device(moves);
        if ((now.live + size <= now.room && (freed || !has_failed)) || !free_one(moves)) break;
        freed = true;
    }
    return freed;
}

/* If the device has no room even now, the node's kernels read the block where it is. */
static void fetch_now(moves *moves, snug_saved *saved) {
    if (saved->place == AWAY) {
        snug_moves_make_room(moves->transfers.device->heap.ordinal, saved->size, false);
        start(saved);
    }
    if (saved->transfer) finish(saved, saved->place == ARRIVING);
}

static void fetch_ahead(moves *moves) {
    reading now = read_device(moves);
    uint64_t rise = steps_expected_rise(&moves->steps, now.room / FIRST_RISE_SHARE);
    uint64_t spare = minus_or_zero(now.room + moves->bytes[LEAVING], now.live + rise);
    for (snug_saved *each = moves->newest; each && moves->bytes[AWAY]; each = each->previous) {
        if (each->place != AWAY) continue;
        if (each->size > spare || now.live + each->size > now.room) return;
        if (!start(each)) continue;
        spare -= each->size;
        now.live += each->size;
    }
}

void snug_moves_backward(int ordinal, snug_saved *const *needed, size_t count) {
    moves *moves = moves_of(ordinal);
    if (!moves) return;
    steps_note_node(&moves->steps, take_demand(moves));
    moves->nodes++;
    for (size_t i = 0; i < count; i++) needed[i]->needed_at = moves->nodes;
    for (size_t i = 0; i < count; i++) fetch_now(moves, needed[i]);
    fetch_ahead(moves);
}

/* ---- Beginning and ending ---- */

static snug_status begin_unlocking(device *device) {
    moves *moves = of_device[device->heap.ordinal];
    if (!device->host || !device->overflow.capacity || !driver.cuMemcpyAsync)
        return FAIL(SNUG_ERROR_INVALID_ARGUMENT, "the GPU has not overflowed");
    if (!moves) TRY(NEW(moves, 1));
    moves->transfers.device = device;
    of_device[device->heap.ordinal] = moves;
    /* Streams that the heap has never seen may be working on what has been saved so far. */
    TRY(reclaim_synchronize_unlocking(&device->heap));
    steps_begin_next(&moves->steps);
    moves->nodes++;
    moves->lost = 0;
    moves->calm_steps = moves->calm_operators = moves->whole_steps = 0;
    moves->has_moved_in_step = false;
    moves->is_useless = false;
    moves->is_on = true;
    return SNUG_OK;
}

bool snug_moves_begin(int ordinal) {
    session session;
    return session_begin(&session, ordinal) == SNUG_OK &&
           session_end(&session, begin_unlocking(session.device)) == SNUG_OK;
}

bool snug_moves_are_over(int ordinal) {
    moves *moves = moves_of(ordinal);
    if (!moves) return true;
    bool is_calm = moves->calm_steps >= CALM_STEPS || moves->calm_operators > CALM_OPERATORS;
    moves->is_on = !is_calm || moves->bytes[AWAY] || moves->bytes[ARRIVING];
    return !moves->is_on;
}

void snug_moves_note_stream(int ordinal, void *stream, bool lasting) {
    moves *moves = moves_of(ordinal);
    if (!moves || moves->has_unknown_stream) return;
    if (lasting && transfers_admit_stream(&moves->transfers, stream) == SNUG_OK) return;
    moves->has_unknown_stream = true;
    /* The stream has not waited for the copies that have landed, so the host does. */
    session session;
    if (session_begin(&session, ordinal) == SNUG_OK)
        session_end(&session, reclaim_synchronize_unlocking(&session.device->heap));
    messages_log(LOG_ERROR,
                 "GPU %d: the program uses a stream that snug cannot follow, so saved activations "
                 "no longer move",
                 ordinal);
}

uint64_t snug_moved_bytes(int ordinal) {
    return (unsigned)ordinal < MAX_DEVICES ? moves_read_figures(ordinal).bytes_out : 0;
}

moves_figures moves_read_figures(int ordinal) {
    const moves *moves = of_device[ordinal];
    if (!moves) return (moves_figures){0};
    const transfers *transfers = &moves->transfers;
    /* The last waits have not been timed, and are taken to be like the rest. */
    double timed = (double)transfers->timed, seconds = (double)transfers->waited_us / 1e6;
    return (moves_figures){moves->bytes_out, moves->steps_with_moves,
                           timed > 0 ? seconds * (double)transfers->landed / timed : -1};
}
