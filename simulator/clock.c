/* The modelled clock: how long work would take on a card, and when it would end.
 *
 * Each stream runs its work in order, from when the host submits it. The host's own time advances
 * by launches, by the driver's modelled costs, and by waits. Once the clock runs it takes the place
 * of the lag: work has finished when the host's time has passed its end. */
#include "sim.h"

bool clock_runs;
static simgpu_speeds speeds;
static simgpu_traffic traffic;
static uint64_t host_ns; /* without the driver's share */

uint64_t clock_now(void) {
    uint64_t now = host_ns + ledgers[SIMGPU_HOST].driver_ns;
    for (int device = 0; device < config.device_count; device++) now += ledgers[device].driver_ns;
    return now;
}

void clock_wait_until(uint64_t time) { host_ns += minus_or_zero(time, clock_now()); }

uint64_t clock_end_of(const queue *queue, uint64_t number) {
    uint64_t end = 0;
    for (const operation *each = queue->first; each && each->number <= number; each = each->next)
        end = each->ends_at;
    return end;
}

/* No block spans both kinds of memory. An address that is no device's is the host's. */
static bool is_on_host(uint64_t address) {
    const view *view = view_at(address);
    return !view || view->physical->device == SIMGPU_HOST;
}

static double copy_ns(const work *work) {
    bool to_host = is_on_host(work->target), from_host = is_on_host(work->source);
    if (to_host) traffic.copied_out += work->size;
    if (from_host) traffic.copied_in += work->size;
    double size = (double)work->size;
    return to_host || from_host ? size / speeds.link : 2 * size / speeds.memory;
}

static double kernel_ns(const work *work) {
    const simgpu_range *ranges = work->staged;
    uint64_t on_device = 0, on_host = 0;
    for (size_t i = 0; i < work->size / sizeof *ranges; i++)
        *(is_on_host(ranges[i].address) ? &on_host : &on_device) += ranges[i].size;
    traffic.touched_on_host += on_host;
    double memory = (double)on_device / speeds.memory, arithmetic = (double)work->arithmetic_ns;
    return (memory > arithmetic ? memory : arithmetic) + (double)on_host / speeds.in_place;
}

/* A kernel that declares nothing takes no time, since its caller declares it afterwards. */
uint64_t clock_submit(const work *work) {
    if (work->kind != WORK_COPY && work->kind != WORK_DECLARED) return 0;
    host_ns += speeds.launch_ns;
    return (uint64_t)(work->kind == WORK_COPY ? copy_ns(work) : kernel_ns(work));
}

void simgpu_run_clock(const simgpu_speeds *chosen) {
    configure_once();
    sim_lock();
    speeds = *chosen;
    clock_runs = true;
    sim_unlock();
}

void simgpu_read_traffic(simgpu_traffic *found) {
    sim_lock();
    *found = traffic;
    sim_unlock();
}
