/* The file under a trace. No other file is ever lost to it, and nothing that befalls it can end the
 * job: it is not mapped, since a truncated mapping kills with SIGBUS, and no write passes the limit
 * on a file's size, which kills with SIGXFSZ. Calls that give text give the cause of a failure. */
#ifndef SNUG_TRACE_FILE_H
#define SNUG_TRACE_FILE_H

#include "insight/trace_format.h"

#include <sys/stat.h>

typedef struct {
    int descriptor;
    struct stat expected; /* which file it is, and how long this process has made it */
} trace_file;

/* The most bytes that this process may write to a file. */
uint64_t trace_file_limit(void);

/* Takes the name `path` if that is free, or is the trace that snug_trace_may_replace saw and no job
 * is writing it. Otherwise it takes a free name that starts with `path`.PID, and says so. */
const char *trace_file_create(trace_file *file, const char *path, const trace_header *header);

/* To be called before writing. It fails if something else has changed the file's length. */
const char *trace_file_check(const trace_file *file);

const char *trace_file_write(trace_file *file, uint64_t offset, const void *bytes, size_t count);
const char *trace_file_read(const trace_file *file, uint64_t offset, void *bytes, size_t count);

#endif
