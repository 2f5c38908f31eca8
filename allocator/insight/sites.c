#include "insight/sites.h"

#include "base/libc.h"
#include "base/lock.h"

#include <string.h>

/* All texts together. With the tables, this bounds what sites cost the host. */
#define MOST_TEXT_BYTES (8 * MIB)

static const site unknown = {.stack = "", .detail = ""};

/* The lock guards additions. It is taken inside a heap's. */
static lock adding;
static site sites[MOST_SITES], lines[MOST_LINES];
static uint16_t site_slots[2 * MOST_SITES], line_slots[2 * MOST_LINES];
static atomic_uint site_count = 1;
static unsigned line_count = 1;
static uint64_t text_bytes;

const site *sites_line(unsigned line) { return line ? &lines[line] : &unknown; }
const site *sites_at(unsigned number) { return number ? &sites[number] : &unknown; }
unsigned sites_count(void) { return site_count; }

static uint64_t hash_text(uint64_t hash, const char *text) {
    for (; *text; text++) hash = scramble(hash ^ (unsigned char)*text) >> 7;
    return hash;
}

/* The slot that holds the number of an entry like `wanted`, or the empty one where it belongs. */
static uint16_t *slot_of(uint16_t *slots, size_t capacity, const site *entries, site wanted) {
    for (uint64_t at = hash_text(hash_text(wanted.role, wanted.stack), wanted.detail);; at++) {
        uint16_t *slot = &slots[at % capacity];
        const site *entry = &entries[*slot];
        if (!*slot || (entry->role == wanted.role && !strcmp(entry->detail, wanted.detail) &&
                       !strcmp(entry->stack, wanted.stack)))
            return slot;
    }
}

static const char *copy_of(const char *text) {
    size_t bytes = strlen(text) + 1;
    char *copy = text_bytes + bytes <= MOST_TEXT_BYTES ? libc.calloc(bytes, 1) : NULL;
    if (!copy) return NULL;
    text_bytes += bytes;
    return memcpy(copy, text, bytes);
}

static uint16_t find_line(snug_role role, const char *stack) {
    site line = {.stack = stack, .detail = "", .role = role, .line = (uint16_t)line_count};
    uint16_t *slot = slot_of(line_slots, COUNT(line_slots), lines, line);
    if (*slot || line_count == MOST_LINES || !(line.stack = copy_of(stack))) return *slot;
    lines[line_count++] = line;
    return *slot = line.line;
}

/* The last numbers are kept for sites without a detail, so that every line can have one. */
static uint16_t find_site(uint16_t line, const char *detail) {
    site fresh = lines[line];
    fresh.detail = detail;
    uint16_t *slot = slot_of(site_slots, COUNT(site_slots), sites, fresh);
    if (*slot) return *slot;
    if (*detail && (site_count >= MOST_SITES - MOST_LINES || !(fresh.detail = copy_of(detail))))
        return 0;
    if (!*detail) fresh.detail = "";
    sites[site_count] = fresh;
    return *slot = (uint16_t)site_count++;
}

uint16_t snug_site(snug_role role, const char *stack, const char *detail) {
    lock_acquire(&adding);
    uint16_t line = find_line(role, stack);
    uint16_t number = line ? find_site(line, detail) ?: find_site(line, "") : 0;
    lock_release(&adding);
    return number;
}
