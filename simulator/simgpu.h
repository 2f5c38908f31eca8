/* What the simulated libcuda.so.1 offers beyond the driver API. docs/simulator.md has its rules. */
#ifndef SIMGPU_H
#define SIMGPU_H

#include <cuda.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#pragma GCC visibility push(default)

/* The ledger of SIMGPU_HOST counts the handles that are host memory. */
enum { SIMGPU_MAX_DEVICES = 16, SIMGPU_HOST = SIMGPU_MAX_DEVICES };

typedef struct {
    uint64_t bytes, peak_bytes; /* physical */
    uint64_t handles, mappings, peak_mappings, events, address_space;
    uint64_t creates, maps, accesses, unmaps, releases, event_calls;
    uint64_t calls; /* of any kind, on any device */
    uint64_t stalls;
    uint64_t contexts;
    uint64_t driver_ns; /* modelled */
} simgpu_ledger;

typedef enum {
    SIMGPU_EARLY_UNMAP,
    SIMGPU_UNFENCED_STREAM,
    SIMGPU_UNFENCED_ALIAS,
    SIMGPU_DEAD_STREAM,
    SIMGPU_DEADLOCK,
    SIMGPU_ILLEGAL_IN_CAPTURE,
    SIMGPU_SHARED_BYTES,
    SIMGPU_BAD_ADDRESS,
    SIMGPU_DEAD_CONTEXT,
    SIMGPU_VIOLATIONS
} simgpu_violation;

/* A violation aborts the process. After this call it is counted instead. */
void simgpu_count_violations(void);
uint64_t simgpu_violations(simgpu_violation kind);

void simgpu_read_ledger(int device, simgpu_ledger *ledger);

/* Whether a process that uses the device has this slot of the shared card, and what it holds. */
int simgpu_process(int device, int slot, uint64_t *pid, uint64_t *bytes);

/* NVML lists each kind of process in a call of its own. */
typedef enum { SIMGPU_COMPUTE, SIMGPU_GRAPHICS, SIMGPU_MPS } simgpu_process_kind;
simgpu_process_kind simgpu_kind_of_process(int slot);

/* Declares a block live, or no longer, so that two live blocks on the same bytes are caught. */
void simgpu_claim(CUdeviceptr address, size_t size);
void simgpu_unclaim(CUdeviceptr address, size_t size);

/* Holds the stream, as a kernel that waits for the host would, until `*open` is true. */
void simgpu_block_stream(CUstream stream, const atomic_bool *open);

/* Real values: the caller computes what kernels would, and says which bytes they use.
 *
 * This waits for all work. From then on all memory holds real bytes, work takes effect when it is
 * submitted although it finishes as late as ever, and kernels that compute nothing are refused. */
void simgpu_use_real_values(void);

/* These act at once, and are no work on any stream. */
CUresult simgpu_read(void *target, CUdeviceptr source, size_t size);
CUresult simgpu_write(CUdeviceptr target, const void *source, size_t size);

typedef struct {
    uint64_t address, size;
    bool writes;
} simgpu_range;

/* Submits a kernel that uses these ranges. If the stream is being captured, each launch of the
 * graph calls `replay`, if any, on the launching thread; a result other than 0 fails that launch.
 */
CUresult simgpu_launch(CUstream stream, const simgpu_range *ranges, size_t count,
                       int (*replay)(void));

/* The modelled clock. Speeds are in bytes a nanosecond, which is GB/s. */
typedef struct {
    double memory;
    double link;     /* of a copy to or from the host, each way */
    double in_place; /* at which a kernel gets through its operands that lie on the host */
    uint64_t launch_ns;
} simgpu_speeds;

/* From here on work takes time, which events measure, and large copies carry no data. */
void simgpu_run_clock(const simgpu_speeds *speeds);

/* Submits a kernel that uses these ranges, and whose arithmetic alone would take this long. */
CUresult simgpu_launch_timed(CUstream stream, const simgpu_range *ranges, size_t count,
                             uint64_t arithmetic_ns);

/* Bytes, since the clock started. */
typedef struct {
    uint64_t copied_out, copied_in, touched_on_host;
} simgpu_traffic;
void simgpu_read_traffic(simgpu_traffic *traffic);

/* Makes this thread's `nth` driver call from now fail, or none for 0. Gives the count it replaces.
 */
uint64_t simgpu_fail_call(uint64_t nth, CUresult result);

#pragma GCC visibility pop

#endif
