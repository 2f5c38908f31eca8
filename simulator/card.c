/* One card for several processes. Each has a slot in a shared file, and locks the slot's byte for
 * as long as it lives, so that a process that dies gives its memory back. */
#include "sim.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SLOTS = 256, CARD_LOCK = SLOTS };

static struct { uint64_t pid, kind, bytes[SIMGPU_MAX_DEVICES]; } * slots;
static int file = -1, own_slot;

static bool lock_byte(int command, short type, int byte) {
    struct flock lock = {.l_type = type, .l_start = byte, .l_len = 1};
    return !TEMP_FAILURE_RETRY(fcntl(file, command, &lock)) &&
           (command != F_GETLK || lock.l_type == F_UNLCK);
}

void card_join(const char *path) {
    size_t size = SLOTS * sizeof *slots;
    file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0 || ftruncate(file, (off_t)size) ||
        (slots = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)) == MAP_FAILED) {
        perror("simulated GPU: SIMGPU_CARD");
        exit(2);
    }
    while (!lock_byte(F_SETLK, F_WRLCK, own_slot))
        if (++own_slot == SLOTS) abort();
    slots[own_slot].pid = (uint64_t)getpid();
    slots[own_slot].kind = config.process_kind;
    for (int device = 0; device < SIMGPU_MAX_DEVICES; device++) slots[own_slot].bytes[device] = 0;
}

/* A process does not see its own lock. */
int simgpu_process(int device, int slot, uint64_t *pid, uint64_t *bytes) {
    if (file < 0 || slot >= SLOTS ||
        (slot != own_slot && (!slots[slot].bytes[device] || lock_byte(F_GETLK, F_WRLCK, slot))))
        return false;
    *pid = slots[slot].pid;
    *bytes = slots[slot].bytes[device];
    return true;
}

simgpu_process_kind simgpu_kind_of_process(int slot) {
    return (simgpu_process_kind)slots[slot].kind;
}

uint64_t card_others(int device) {
    uint64_t sum = 0, pid, bytes;
    for (int slot = 0; slot < SLOTS; slot++)
        if (slot != own_slot && simgpu_process(device, slot, &pid, &bytes)) sum += bytes;
    return sum;
}

bool card_set(int device, uint64_t bytes) {
    if (file < 0) return bytes <= config.device_bytes;
    lock_byte(F_SETLKW, F_WRLCK, CARD_LOCK);
    bool fits = bytes <= slots[own_slot].bytes[device] ||
                bytes + card_others(device) <= config.device_bytes;
    if (fits) slots[own_slot].bytes[device] = bytes;
    lock_byte(F_SETLK, F_UNLCK, CARD_LOCK);
    return fits;
}
