/* Kernels whose results the caller computes; simulator/pytorch does so for PyTorch's operators.
 *
 * The caller computes at once, so copies and memsets must take effect at once too. That order is
 * one which the streams allow. Any other gives the same bytes unless two pieces of work race, and
 * the hazard checks catch that, because all work still counts as unfinished until its lag is over.
 */
#include "sim.h"

#include <inttypes.h>
#include <string.h>

void simgpu_use_real_values(void) {
    configure_once();
    sim_lock();
    for (int i = 0; i < queue_count; i++) queue_wait(queues[i], queues[i]->last);
    config.bytes = BYTES_ALL;
    config.real_values = true;
    sim_unlock();
}

static CUresult transfer(CUdeviceptr address, unsigned char *host, size_t size, bool to_device) {
    CALL_IF(false);
    DEMAND(config.real_values);
    for (uint64_t done = 0, part; done < size; done += part) {
        part = size - done;
        unsigned char *device = bytes_at(address + done, &part);
        if (!device) {
            violation(SIMGPU_BAD_ADDRESS, "a kernel uses %#" PRIx64 ", which is not mapped",
                      (uint64_t)address + done);
            return CUDA_ERROR_ILLEGAL_ADDRESS;
        }
        memcpy(to_device ? device : host + done, to_device ? host + done : device, part);
    }
    return CUDA_SUCCESS;
}

CUresult simgpu_read(void *target, CUdeviceptr source, size_t size) {
    return transfer(source, target, size, false);
}

CUresult simgpu_write(CUdeviceptr target, const void *source, size_t size) {
    return transfer(target, (unsigned char *)source, size, true);
}

static CUresult declare(CUstream stream, const simgpu_range *ranges, size_t count, work kernel) {
    queue *queue;
    CALL_IF(false);
    CHECK(queue_of(stream, &queue));
    kernel.kind = WORK_DECLARED;
    kernel.size = count * sizeof *ranges;
    if (count) kernel.staged = memcpy(sim_calloc(kernel.size), ranges, kernel.size);
    return queue_submit(queue, &kernel);
}

CUresult simgpu_launch(CUstream stream, const simgpu_range *ranges, size_t count,
                       int (*replay)(void)) {
    return declare(stream, ranges, count, (work){.replay = replay});
}

CUresult simgpu_launch_timed(CUstream stream, const simgpu_range *ranges, size_t count,
                             uint64_t arithmetic_ns) {
    return declare(stream, ranges, count, (work){.arithmetic_ns = arithmetic_ns});
}
