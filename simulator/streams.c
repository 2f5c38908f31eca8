/* Streams. Work runs `lag` submissions after it was submitted, or when the host waits for it. */
#include "sim.h"

#include <pthread.h>
#include <stdlib.h>
#include <time.h>

enum { POLLS_OF_A_WAIT = 8, SUBMISSIONS_OF_A_LAG = 64 };

/* The handle that callers hold. A destroyed one is the next to be handed out. */
struct CUstream_st {
    queue *queue; /* NULL once destroyed */
    CUstream next_destroyed;
    poll_count polls;
};

queue *queues[MAX_STREAMS];
int queue_count;
static uint64_t operations, submissions, stalled_at, ids;
static struct CUstream_st handles[MAX_STREAMS];
static int handle_count;
static CUstream destroyed;
static _Thread_local char this_thread; /* only its address matters */

CUstream stream_create(CUcontext context, bool blocking) {
    int index = 0;
    while (index < queue_count && (queues[index]->in_use || queues[index]->first)) index++;
    if (index == MAX_STREAMS) abort();
    if (index == queue_count) queues[queue_count++] = sim_calloc(sizeof(queue));
    queue *fresh = queues[index];
    *fresh = (queue){.index = index,
                     .context = context,
                     .device = context->device,
                     .in_use = true,
                     .blocking = blocking,
                     .id = ++ids,
                     .last = fresh->last,
                     .done = fresh->done};
    CUstream stream = destroyed ? destroyed : &handles[handle_count++];
    destroyed = stream->next_destroyed;
    *stream = (struct CUstream_st){.queue = fresh};
    return stream;
}

static void destroy(CUstream stream) {
    stream->queue->in_use = false;
    *stream = (struct CUstream_st){.next_destroyed = destroyed};
    destroyed = stream;
}

/* A green context leaves the streams that were created in it, and every call on them fails. */
void streams_end_with(CUcontext context) {
    for (CUstream each = handles; each < handles + handle_count; each++)
        if (each->queue && each->queue->context == context &&
            (context->owner == context || each->queue->legacy || each->queue->thread))
            destroy(each);
    for (int i = 0; i < queue_count; i++)
        if (queues[i]->context == context) queues[i]->context = NULL;
}

static void end_thread(void *thread) {
    sim_lock();
    for (CUstream each = handles; each < handles + handle_count; each++)
        if (each->queue && each->queue->thread == thread) destroy(each);
    sim_unlock();
}

static pthread_key_t thread_end;

__attribute__((constructor)) static void watch_threads(void) {
    pthread_key_create(&thread_end, end_thread);
}

static CUstream legacy_stream(CUcontext context) {
    if (!context->legacy) {
        context->legacy = stream_create(context, false);
        context->legacy->queue->legacy = true;
    }
    return context->legacy;
}

static CUstream per_thread_stream(CUcontext context) {
    for (CUstream each = handles; each < handles + handle_count; each++)
        if (each->queue && each->queue->thread == &this_thread && each->queue->context == context)
            return each;
    CUstream fresh = stream_create(context, true);
    fresh->queue->thread = &this_thread;
    pthread_setspecific(thread_end, &this_thread);
    return fresh;
}

/* The constants that name default streams mean those of the current context. */
static CUresult handle_of(CUstream *stream) {
    CUcontext context;
    if ((uintptr_t)*stream <= (uintptr_t)CU_STREAM_PER_THREAD) {
        CHECK(current_context(&context));
        *stream =
            *stream == CU_STREAM_PER_THREAD ? per_thread_stream(context) : legacy_stream(context);
    }
    if ((*stream)->queue)
        return (*stream)->queue->context ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
    violation(SIMGPU_DEAD_STREAM, "stream %p is used after it was destroyed", (void *)*stream);
    return CUDA_ERROR_INVALID_HANDLE;
}

CUresult queue_of(CUstream stream, queue **found) {
    CHECK(handle_of(&stream));
    *found = stream->queue;
    return CUDA_SUCCESS;
}

static bool is_ready(const operation *operation) {
    bool is_due =
        clock_runs ? operation->ends_at <= clock_now() : operation->due <= submissions + 1;
    return is_due && (!operation->gate || *operation->gate) &&
           (!operation->awaited || operation->awaited->done >= operation->awaited_number);
}

static void advance(void) {
    for (bool moved = true; moved;) {
        moved = false;
        for (int i = 0; i < queue_count; i++)
            for (operation *first; (first = queues[i]->first) && is_ready(first); moved = true) {
                work_run(&first->work);
                hazards_end(first);
                queues[i]->done = first->number;
                queues[i]->first = first->next;
                free(first->work.staged);
                free(first);
            }
    }
}

/* Hurries only what the operation depends on, so that unrelated streams stay behind. */
static void hurry(const queue *target, uint64_t number) {
    for (operation *each = target->first; each && each->number <= number; each = each->next) {
        if (each->due && each->awaited) hurry(each->awaited, each->awaited_number);
        each->due = 0;
    }
}

operation *queue_append(queue *queue) {
    operation *fresh = sim_calloc(sizeof *fresh);
    fresh->number = queue->last = queue->of[queue->index].after = ++operations;
    fresh->due = 1;
    if (clock_runs) fresh->ends_at = queue->busy_until = max_of(queue->busy_until, clock_now());
    *(queue->first ? &queue->tail->next : &queue->first) = fresh;
    queue->tail = fresh;
    return fresh;
}

void queue_await(queue *waiter, const queue *other, uint64_t number, const order *of) {
    if (other->done >= number || waiter->of[other->index].after >= number) return;
    for (int i = 0; i < queue_count; i++)
        waiter->of[i] = (order){max_of(waiter->of[i].after, of[i].after),
                                max_of(waiter->of[i].separated, of[i].separated)};
    if (clock_runs) waiter->busy_until = max_of(waiter->busy_until, clock_end_of(other, number));
    operation *wait = queue_append(waiter);
    wait->awaited = other;
    wait->awaited_number = number;
}

CUresult queue_join_implicit(queue *joining) {
    CUgraph capture = joining->legacy ? capture_on_blocking_stream(joining->context) : NULL;
    if (capture)
        return capture_ruin(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
                            "a use of the legacy stream");
    for (int i = 0; i < queue_count; i++) {
        const queue *other = queues[i];
        if (other->context == joining->context &&
            (joining->legacy ? other->blocking : joining->blocking && other->legacy))
            queue_await(joining, other, other->last, other->of);
    }
    return CUDA_SUCCESS;
}

static uint64_t mix(uint64_t state, uint64_t more) {
    return scramble((state ^ state >> 32) + more);
}

/* With a seed each stream has a lag of its own, which is drawn anew now and then. Half of the draws
 * are cut short, so that prompt streams run beside tardy ones. */
static uint64_t lag_of(const queue *queue) {
    if (!config.lag_seed) return config.lag;
    uint64_t draw =
        mix(mix(scramble(config.lag_seed), queue->id), submissions / SUBMISSIONS_OF_A_LAG);
    draw = mix(draw, 0) >> 24;
    return (draw / 2) % ((draw % 2 ? config.lag : config.lag / 32) + 1);
}

CUresult queue_submit(queue *queue, const work *work) {
    if (queue->capture) {
        capture_add(queue->capture, work);
        return CUDA_SUCCESS;
    }
    CUresult result = queue_join_implicit(queue) ?: hazards_check_access(queue, work);
    if (result) {
        free(work->staged);
        return result;
    }
    operation *submitted = queue_append(queue);
    submitted->work = *work;
    if (clock_runs) submitted->ends_at = queue->busy_until += clock_submit(work);
    submissions++;
    submitted->due = submissions + 1 + lag_of(queue);
    hazards_begin(queue, submitted);
    if (config.real_values && work->kind != WORK_HOST) {
        work_run(work);
        submitted->work.kind = WORK_NONE;
    }
    advance();
    return CUDA_SUCCESS;
}

void queue_hurry(const queue *queue, uint64_t number) {
    if (clock_runs) clock_wait_until(clock_end_of(queue, number));
    hurry(queue, number);
    advance();
}

/* Several waits with no new work between them are one stall. */
static void stall(const queue *queue, uint64_t number) {
    ledgers[queue->device].stalls += stalled_at != submissions;
    stalled_at = submissions;
    queue_hurry(queue, number);
}

CUresult queue_wait(const queue *queue, uint64_t number) {
    advance();
    for (uint64_t waited_ms = 0; queue->done < number; waited_ms++) {
        stall(queue, number);
        if (queue->done >= number) break;
        if (waited_ms == config.deadlock_ms) {
            violation(SIMGPU_DEADLOCK, "the host waits for a stream that waits for the host");
            return CUDA_ERROR_UNKNOWN;
        }
        sim_unlock();
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
        sim_lock();
    }
    return CUDA_SUCCESS;
}

CUresult context_wait(CUcontext context) {
    uint64_t newest = operations;
    for (int i = 0; i < queue_count; i++) {
        uint64_t last = 0;
        for (const operation *each = queues[i]->first; each && each->number <= newest;
             each = each->next)
            last = each->number;
        if (last && context_covers(context, queues[i]->context)) CHECK(queue_wait(queues[i], last));
    }
    return CUDA_SUCCESS;
}

CUresult queue_poll(const queue *queue, uint64_t number, poll_count *polls) {
    if (queue->done < number) advance();
    if (queue->done >= number) return CUDA_SUCCESS;
    if (polls->at_work != submissions) *polls = (poll_count){.at_work = submissions};
    if (++polls->count >= POLLS_OF_A_WAIT) stall(queue, clock_runs ? number : queue->last);
    return queue->done >= number ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

void simgpu_block_stream(CUstream stream, const atomic_bool *open) {
    queue *blocked;
    sim_lock();
    if (queue_of(stream, &blocked) || queue_join_implicit(blocked)) abort();
    queue_append(blocked)->gate = open;
    sim_unlock();
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    CUcontext context;
    CALL;
    CHECK(current_context(&context));
    *stream = stream_create(context, !(flags & CU_STREAM_NON_BLOCKING));
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
    CALL;
    DEMAND((uintptr_t)stream > (uintptr_t)CU_STREAM_PER_THREAD);
    CHECK(handle_of(&stream));
    destroy(stream);
    return CUDA_SUCCESS;
}

static CUresult uncaptured_queue(CUstream stream, const char *call, queue **found) {
    CHECK(queue_of(stream, found));
    return (*found)->capture
               ? capture_ruin((*found)->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, call)
               : CUDA_SUCCESS;
}

CUresult cuStreamGetId(CUstream stream, unsigned long long *id) {
    queue *queue;
    CALL;
    CHECK(uncaptured_queue(stream, "cuStreamGetId", &queue));
    *id = queue->id;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context) {
    queue *queue;
    CALL;
    CHECK(queue_of(stream, &queue));
    *context = queue->context;
    return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream stream) {
    queue *queue;
    CALL;
    CHECK(uncaptured_queue(stream, "cuStreamQuery", &queue));
    CHECK(capture_check_unsafe("cuStreamQuery"));
    CHECK(handle_of(&stream));
    return queue_poll(queue, queue->last, &stream->polls);
}

CUresult cuStreamSynchronize(CUstream stream) {
    queue *queue;
    CALL;
    CHECK(uncaptured_queue(stream, "cuStreamSynchronize", &queue));
    CHECK(capture_check_unsafe("cuStreamSynchronize"));
    CHECK(queue_join_implicit(queue));
    return queue_wait(queue, queue->last);
}
