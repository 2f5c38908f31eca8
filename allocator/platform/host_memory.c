#include "platform/host_memory.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *host_memory_root = "";

typedef struct {
    const char *listed_as, *mount, *limit, *soft_limit, *usage, *reclaimable;
} hierarchy;

static const hierarchy hierarchies[] = {
    {"0::", "/sys/fs/cgroup", "memory.max", "memory.high", "memory.current", "inactive_file "},
    {":memory:", "/sys/fs/cgroup/memory", "memory.limit_in_bytes", NULL, "memory.usage_in_bytes",
     "total_inactive_file "}};

static FILE *open_file(const char *folder, const char *name) {
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s%s/%s", host_memory_root, folder, name);
    return fopen(path, "re");
}

/* The number after `key` at the start of a line, or `otherwise`, as for "max". */
static uint64_t number_in(const char *folder, const char *name, const char *key,
                          uint64_t otherwise) {
    char line[256], *end;
    FILE *file = open_file(folder, name);
    while (file && fgets(line, sizeof line, file))
        if (!strncmp(line, key, strlen(key))) {
            uint64_t number = strtoull(line + strlen(key), &end, 10);
            if (end != line + strlen(key)) otherwise = number;
            break;
        }
    if (file) fclose(file);
    return otherwise;
}

/* A limit binds all groups below it. In a container only the topmost ones are visible. */
static uint64_t available_in(const hierarchy *hierarchy, const char *group, uint64_t pinned) {
    char folder[PATH_MAX];
    uint64_t least = UINT64_MAX;
    snprintf(folder, sizeof folder, "%s%.*s", hierarchy->mount, (int)strcspn(group, "\n"), group);
    for (; strlen(folder) >= strlen(hierarchy->mount); *strrchr(folder, '/') = '\0') {
        uint64_t limit = number_in(folder, hierarchy->limit, "", UINT64_MAX);
        /* Past this one the kernel throttles the process, and pinned memory can never be reclaimed.
         */
        if (hierarchy->soft_limit)
            limit = min_of(limit, number_in(folder, hierarchy->soft_limit, "", UINT64_MAX));
        if (limit == UINT64_MAX) continue;
        uint64_t used = minus_or_zero(number_in(folder, hierarchy->usage, "", 0),
                                      number_in(folder, "memory.stat", hierarchy->reclaimable, 0));
        least = min_of(least, minus_or_zero(limit, max_of(used, pinned + host_memory_resident())));
    }
    return least;
}

uint64_t host_memory_available(uint64_t pinned) {
    char line[PATH_MAX / 2];
    uint64_t least = number_in("/proc", "meminfo", "MemAvailable:", 0) * KIB;
    FILE *groups = open_file("/proc/self", "cgroup");
    while (groups && fgets(line, sizeof line, groups))
        for (const hierarchy *each = hierarchies; each < hierarchies + COUNT(hierarchies); each++) {
            const char *entry = strstr(line, each->listed_as);
            if (entry)
                least = min_of(least, available_in(each, entry + strlen(each->listed_as), pinned));
        }
    if (groups) fclose(groups);
    return least;
}

uint64_t host_memory_total(void) { return number_in("/proc", "meminfo", "MemTotal:", 0) * KIB; }

uint64_t host_memory_resident(void) {
    return number_in("/proc/self", "status", "RssAnon:", 0) * KIB;
}
