/* Records this process's blocks to a file, which a crash or a kill leaves readable. Its lock
 * is the innermost. A trace that cannot be written stops with a message; the program goes on. */
#ifndef SNUG_TRACE_H
#define SNUG_TRACE_H

#include "base/messages.h"
#include "insight/trace_format.h"

#define TRACE_HALF_BYTES (128 * MIB)

/* trace_file.h says which name the file gets. Under a limit on a file's size the halves shrink. A
 * file that cannot be made is logged and is no error. Calls must not overlap. */
snug_status trace_open(const char *path, uint64_t half_bytes);

bool trace_is_open(void);
void trace_device(int device, uint64_t size, uint64_t limit, uint64_t outside);
void trace_event(record_kind kind, int device, unsigned stream, uint64_t address, uint64_t value);
void trace_verdict(int device, const char *text);
void trace_host_memory(void);

#endif
