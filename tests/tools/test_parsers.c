/* Mutates valid input at random. The sanitizers watch, and what is accepted must make sense. */
#include "support.h"

#include "base/options.h"
#include "events.h"

static uint64_t seed = 1;

static size_t below(size_t bound) {
    seed = seed * 6364136223846793005ULL + 1442695040888963407ULL;
    return (seed >> 33) % bound;
}

static size_t mutate(char *text, size_t length, size_t capacity) {
    static const char likely[] = "0123456789.,:% \t\r\n#afsGMKTiB-";
    for (size_t edits = 1 + below(4); edits && length; edits--) {
        size_t at = below(length), repeat = min_of(below(3) ? 1 : below(40), capacity - length);
        int how = (int)below(4);
        if (how == 0) text[at] = (char)below(256);
        if (how == 1) memmove(text + at, text + at + 1, --length - at);
        if (how < 2) continue;
        memmove(text + at + repeat, text + at, length - at);
        memset(text + at, likely[below(sizeof likely - 1)], repeat);
        length += repeat;
    }
    return length;
}

TEST(options_are_sane_or_refused) {
    static const char *const names[] = {"LIMIT",        "PREALLOCATE", "OVERFLOW",
                                        "IDLE_RELEASE", "ALIASING",    "TRACE"};
    static const char *const values[] = {"0:7.5GiB, 12:50%", "0.25", "8192 mb", "2.5 min", "off"};
    static options parsed;
    int accepted = 0;
    for (int round = 0; round < 100000; round++) {
        char entry[256] = "";
        char *value = entry + sprintf(entry, "SNUG_%s=", names[below(COUNT(names))]);
        size_t length = (size_t)sprintf(value, "%s", values[below(COUNT(values))]);
        value[mutate(value, length, 200)] = '\0';
        if (options_read(&parsed, (char *[]){entry, NULL}) != SNUG_OK) continue;
        accepted++;
        assert_true(parsed.idle_release != 0 && parsed.limit.of[0].value >= 0);
        assert_in_range(amount_bytes(parsed.overflow.of[0], GIB, 0), 0, 1ULL << 60);
    }
    assert_in_range(accepted, 10000, 90000);
}

static void read_mutations_of(const void *valid, size_t valid_length) {
    int accepted = 0;
    for (int round = 0; round < 20000; round++) {
        char bytes[8192];
        trace trace;
        FILE *file = fmemopen(
            bytes, mutate(memcpy(bytes, valid, valid_length), valid_length, sizeof bytes), "r");
        if (trace_read(&trace, file)) {
            accepted++;
            uint64_t live = 0;
            for (const event *each = trace.events; each < trace.events + trace.count; each++) {
                live += each->kind == EVENT_FREE ? -each->size : each->size;
                assert_true(live <= trace.peak_live && each->stream < trace.streams &&
                            (each->kind == EVENT_STEP || each->slot < trace.slots));
            }
        }
        fclose(file);
        free(trace.events);
        free(trace.samples);
    }
    assert_in_range(accepted, 100, 19000);
}

TEST(plain_traces_are_sane_or_refused) {
    static const char text[] = "# c\na 1 100 0\na 22 3000000 7\nf 1\ns\na 1 5 0\nf 22\n";
    read_mutations_of(text, sizeof text - 1);
}

TEST(records_are_sane_or_refused) {
    struct {
        trace_header header;
        char padding[TRACE_HEADER_BYTES - sizeof(trace_header)];
        record records[200];
    } file = {.header = {.version = TRACE_VERSION,
                         .half_bytes = 100 * sizeof(record),
                         .used = {100, 100},
                         .switches = 2,
                         .devices = {{.size = GIB}}}};
    memcpy(file.header.magic, TRACE_MAGIC, sizeof file.header.magic);
    for (size_t i = 0; i < COUNT(file.records); i += 8)
        memcpy(&file.records[i],
               (record[]){
                   record_of(RECORD_CARRIED, 0, 0, 5, 100), record_of(RECORD_TIME, 0, 0, 0, 9),
                   record_of(RECORD_ALLOC, 0, 3, 6 + i, 200), record_of(RECORD_FREE, 0, 0, 5, 100),
                   record_of(RECORD_FAILED, 0, 0, 0, GIB), record_of(RECORD_STEP, 0, 0, 0, 1),
                   record_of(RECORD_TEXT, 0, 1, 1, 0x3A79702E61090930), /* "0\t\ta.py:" */
                   record_of(RECORD_TEXT, 0, 0, 1, '1')},
               8 * sizeof(record));
    read_mutations_of(&file, sizeof file);
}

TEST(snapshots_are_sane_or_refused) {
    static const char text[] =
        "\x80\nsite 0 0 9 0 0 1\n0\t\ta.py:1alloc 0 512 9 0 5 1\nfree_requested 0 1024 7 0 2005 0\n"
        "segment 0 0 4096 0 0 0\nactive_allocated 0 512 9 0 0 1\n";
    read_mutations_of(text, sizeof text - 1);
}

RUN_TESTS(CASE(options_are_sane_or_refused), CASE(plain_traces_are_sane_or_refused),
          CASE(records_are_sane_or_refused), CASE(snapshots_are_sane_or_refused))
