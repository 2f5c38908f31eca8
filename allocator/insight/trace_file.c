#include "insight/trace_file.h"

#include "base/messages.h"
#include "snug_trace.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <unistd.h>

/* Holds the identity of the one trace that this job may replace. */
#define REPLACEABLE "_SNUG_REPLACEABLE_TRACE"
#define OPEN_EXISTING (O_RDONLY | O_CLOEXEC | O_NONBLOCK)
/* The file grows in steps, so that most writes leave its length alone. */
#define GROWTH_BYTES MIB

typedef struct {
    char text[96];
} identity;

uint64_t trace_file_limit(void) {
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) ? UINT64_MAX : limit.rlim_cur;
}

const char *trace_file_check(const trace_file *file) {
    struct stat now;
    if (fstat(file->descriptor, &now) || now.st_ino != file->expected.st_ino ||
        now.st_dev != file->expected.st_dev)
        return "the program has closed its file";
    return now.st_size == file->expected.st_size ? NULL : "its file was truncated or overwritten";
}

const char *trace_file_write(trace_file *file, uint64_t offset, const void *bytes, size_t count) {
    uint64_t end = offset + count, limit = trace_file_limit();
    if (end > limit) return "it has reached the limit on a file's size (ulimit -f)";
    if (end > (uint64_t)file->expected.st_size) {
        off_t length = (off_t)min_of(round_up(end, GROWTH_BYTES), limit);
        if (ftruncate(file->descriptor, length)) return strerror(errno);
        file->expected.st_size = length;
    }
    for (size_t done = 0; done < count;) {
        ssize_t part = TEMP_FAILURE_RETRY(pwrite(file->descriptor, (const char *)bytes + done,
                                                 count - done, (off_t)(offset + done)));
        if (part <= 0) return strerror(part ? errno : EIO);
        done += (size_t)part;
    }
    return NULL;
}

const char *trace_file_read(const trace_file *file, uint64_t offset, void *bytes, size_t count) {
    ssize_t done = TEMP_FAILURE_RETRY(pread(file->descriptor, bytes, count, (off_t)offset));
    return done == (ssize_t)count ? NULL : "its file cannot be read back";
}

static bool read_header(int descriptor, trace_header *header) {
    *header = (trace_header){0};
    return pread(descriptor, header, sizeof *header, 0) >= (ssize_t)sizeof header->magic &&
           !memcmp(header->magic, TRACE_MAGIC, sizeof header->magic);
}

/* An inode's number is used again, so the time of its last change is part of the identity. */
static identity identity_of(const char *path) {
    identity found = {"none"};
    struct stat status;
    if (!stat(path, &status))
        snprintf(found.text, sizeof found.text, "%ju:%jd.%ld", (uintmax_t)status.st_ino,
                 (intmax_t)status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
    return found;
}

/* A job locks its trace for as long as it lives. On a file system without locks, only a trace whose
 * job has ended normally is known to be finished. */
static bool lock_if_finished(int descriptor) {
    trace_header header;
    if (!read_header(descriptor, &header)) return false;
    return !flock(descriptor, LOCK_EX | LOCK_NB) || (errno != EWOULDBLOCK && header.ended);
}

/* The lock is held across the check and the renaming, so of several ranks only one replaces it. */
static bool replace_earlier(const char *path, const char *own_path) {
    const char *replaceable = getenv(REPLACEABLE);
    int earlier = replaceable ? open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK) : -1;
    if (earlier < 0) return false;
    bool replaced = lock_if_finished(earlier) && !strcmp(identity_of(path).text, replaceable) &&
                    !rename(own_path, path);
    close(earlier);
    return replaced;
}

const char *trace_file_create(trace_file *file, const char *path, const trace_header *header) {
    char name[PATH_MAX + 32];
    int taken = 0;
    snprintf(name, sizeof name, "%s", path);
    while ((file->descriptor = open(name, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) < 0) {
        if (errno != EEXIST) return strerror(errno);
        if (++taken == 1)
            snprintf(name, sizeof name, "%s.%d", path, getpid());
        else
            snprintf(name, sizeof name, "%s.%d.%d", path, getpid(), taken);
    }
    (void)flock(file->descriptor, LOCK_EX | LOCK_NB);
    const char *cause = fstat(file->descriptor, &file->expected)
                            ? strerror(errno)
                            : trace_file_write(file, 0, header, sizeof *header);
    if (cause) {
        close(file->descriptor);
        unlink(name);
    } else if (taken && !replace_earlier(path, name)) {
        messages_log(LOG_ERROR, "%s exists, so this process records to %s", path, name);
    }
    return cause;
}

snug_status snug_trace_may_replace(const char *path) {
    char folder[PATH_MAX];
    trace_header header;
    snprintf(folder, sizeof folder, "%s", path);
    int earlier = open(path, OPEN_EXISTING);
    if (earlier >= 0) {
        bool is_trace = read_header(earlier, &header);
        close(earlier);
        if (!is_trace)
            return FAIL(SNUG_ERROR_INVALID_OPTION,
                        "%s exists and is no trace of snug's; choose another name", path);
    }
    if ((earlier < 0 && errno != ENOENT) || access(dirname(folder), W_OK | X_OK) ||
        setenv(REPLACEABLE, identity_of(path).text, true))
        return FAIL(SNUG_ERROR_INVALID_OPTION, "%s: %s", path, strerror(errno));
    return SNUG_OK;
}

void snug_trace_progress(const char *path, uint64_t *peak, uint64_t *steps) {
    trace_header header;
    int descriptor = open(path, OPEN_EXISTING);
    *peak = *steps = 0;
    if (descriptor < 0) return;
    bool is_trace = read_header(descriptor, &header);
    close(descriptor);
    for (int device = 0; is_trace && device < TRACE_DEVICES; device++) {
        *peak = max_of(*peak, header.devices[device].peak_live);
        *steps = max_of(*steps, header.runs[device].steps);
    }
}
