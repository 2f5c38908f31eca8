/* PyTorch's memory snapshots. Only Python can unpickle one, so it sends a listing: the byte 0x80,
 * then a row `WORD DEVICE ADDRESS BYTES STREAM MICROSECONDS SITE` for each entry of the history,
 * and after those for each segment and block. WORD is PyTorch's name of the entry's action or of
 * the block's state, or `segment`. A row of the word `site` defines SITE: it is followed by BYTES
 * bytes of text, as insight/trace_format.h has them. */
#include "builder.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef enum {
    OTHER,
    ALLOC,
    FREE,
    FREE_COMPLETED,
    FAILED,
    GROW,
    SHRINK,
    SEGMENT,
    LIVE_BLOCK
} row_kind;

typedef struct {
    uint64_t address, size, stream, us;
    uint16_t site;
    uint8_t kind, device;
    bool predates_history; /* its block was allocated before the first entry */
} row;

typedef struct {
    row *rows;
    size_t count;
} listing;

static row_kind kind_of(const char *word) {
    static const struct {
        const char *word;
        row_kind kind;
    } words[] = {{"alloc", ALLOC},
                 {"free_requested", FREE},
                 {"free_completed", FREE_COMPLETED},
                 {"oom", FAILED},
                 {"segment_alloc", GROW},
                 {"segment_map", GROW},
                 {"segment_free", SHRINK},
                 {"segment_unmap", SHRINK},
                 {"segment", SEGMENT},
                 {"active_allocated", LIVE_BLOCK}};
    for (size_t i = 0; i < COUNT(words); i++)
        if (!strcmp(word, words[i].word)) return words[i].kind;
    return OTHER;
}

static const char *read_site(builder *builder, const row *row, FILE *file) {
    char *text = builder->text.bytes;
    if (getc(file) != '\n' || row->size >= TRACE_LONGEST_TEXT ||
        fread(text, 1, row->size, file) != row->size)
        return "this is no trace";
    text[row->size] = '\0';
    return builder_define_site(builder, row->site, text);
}

static const char *read_rows(builder *builder, listing *listing, FILE *file) {
    char word[64];
    uint64_t device;
    row row = {0};
    getc(file);
    while (fscanf(file, "%63s", word) == 1) {
        // NOLINTNEXTLINE(cert-err34-c): Python has checked each number's range.
        if (fscanf(file, "%" SCNu64 "%" SCNu64 "%" SCNu64 "%" SCNu64 "%" SCNu64 "%" SCNu16, &device,
                   &row.address, &row.size, &row.stream, &row.us, &row.site) != 6)
            return "this is no trace";
        if (!strcmp(word, "site")) {
            const char *cause = read_site(builder, &row, file);
            if (cause) return cause;
            continue;
        }
        if (device >= TRACE_DEVICES) return "a snapshot may have at most 64 GPUs";
        if (listing->count == TRACE_MAX_LINES)
            return "a snapshot may have at most 100,000,000 entries";
        if (!(listing->count & (listing->count - 1)))
            listing->rows =
                builder_resize(listing->rows, max_of(1, 2 * listing->count), sizeof row);
        row.kind = (uint8_t)kind_of(word), row.device = (uint8_t)device;
        listing->rows[listing->count++] = row;
    }
    return listing->count
               ? NULL
               : "this snapshot has neither memory nor a history: take it while tensors are on the "
                 "GPU, or call torch.cuda.memory._record_memory_history() first";
}

/* A history gives the changes, and the blocks at its end say from where they began. */
static uint64_t peak_of(const listing *listing, unsigned device) {
    __int128 live = 0, least = 0, most = 0, at_end = 0;
    for (const row *row = listing->rows; row < listing->rows + listing->count; row++) {
        if (row->device != device) continue;
        if (row->kind == LIVE_BLOCK) at_end += row->size;
        if (row->kind == ALLOC && (live += row->size) > most) most = live;
        if (row->kind == FREE && (live -= row->size) < least) least = live;
    }
    return (uint64_t)(most + (at_end - live > -least ? at_end - live : -least));
}

/* Drops the rows of the other devices. */
static const char *choose_device(builder *builder, listing *listing) {
    uint64_t weights[TRACE_DEVICES] = {0};
    trace_summary *summary = &builder->trace->summary;
    for (const row *row = listing->rows; row < listing->rows + listing->count; row++) {
        if (!(summary->devices >> row->device & 1))
            weights[row->device] = peak_of(listing, row->device);
        summary->devices |= 1ULL << row->device;
    }
    const char *cause = builder_choose_device(builder, weights);
    size_t kept = 0;
    for (size_t i = 0; i < listing->count; i++)
        if (listing->rows[i].device == summary->device) listing->rows[kept++] = listing->rows[i];
    listing->count = kept;
    return cause;
}

/* A history may be recorded without the requests to free. Their completions then stand in. */
static void choose_frees(listing *listing) {
    for (size_t i = 0; i < listing->count; i++)
        if (listing->rows[i].kind == FREE) return;
    for (size_t i = 0; i < listing->count; i++)
        if (listing->rows[i].kind == FREE_COMPLETED) listing->rows[i].kind = FREE;
}

static int by_address_then_place(const void *a, const void *b) {
    const row *left = *(row *const *)a, *right = *(row *const *)b;
    if (left->address != right->address) return left->address < right->address ? -1 : 1;
    return (left > right) - (left < right);
}

/* A block predates the history if the first row to name its address is no allocation. */
static void mark_older_blocks(listing *listing) {
    row **sorted = builder_resize(NULL, listing->count + 1, sizeof(row *));
    size_t count = 0;
    for (row *row = listing->rows; row < listing->rows + listing->count; row++)
        if (row->kind == ALLOC || row->kind == FREE || row->kind == LIVE_BLOCK)
            sorted[count++] = row;
    qsort(sorted, count, sizeof(row *), by_address_then_place);
    for (size_t i = 0; i < count; i++)
        sorted[i]->predates_history =
            sorted[i]->kind != ALLOC && (!i || sorted[i - 1]->address != sorted[i]->address);
    free(sorted);
}

static void add_sample(builder *builder, record_kind kind, uint64_t value) {
    builder->line++;
    builder_sample(builder, record_of(kind, builder->trace->summary.device, 0, 0, value));
}

static void add_held(builder *builder, uint64_t held) {
    add_sample(builder, RECORD_HELD, held > INT64_MAX ? 0 : held); /* it has wrapped below 0 */
}

static const char *add_block(builder *builder, const row *row) {
    builder->line++;
    if (builder_is_live(builder, row->address))
        return "the history has a gap, since this address is allocated twice without a free: "
               "record it in one piece, and skip no frees";
    builder->site = row->site;
    if (row->predates_history) builder->trace->summary.before_history += row->size;
    return builder_alloc(builder, row->address, row->size, row->stream);
}

static const char *add_free(builder *builder, const row *row) {
    builder->line++;
    if (!builder_is_live(builder, row->address))
        return "the history has a gap, since this address is freed twice without an allocation: "
               "record it in one piece, and skip no allocations";
    return builder_free(builder, row->address);
}

static uint64_t growth_of(const row *row) {
    return row->kind == GROW ? row->size : row->kind == SHRINK ? -row->size : 0;
}

static const char *add_events(builder *builder, const row *rows, size_t count) {
    const char *cause = NULL;
    uint64_t held = 0, ms = 0;
    for (const row *row = rows; row < rows + count; row++)
        held += row->kind == SEGMENT ? row->size : -growth_of(row);
    add_held(builder, held);
    /* The older blocks that last longest were probably allocated first. */
    for (size_t i = 0; i < count && !cause; i++)
        if (rows[i].predates_history && rows[i].kind == LIVE_BLOCK)
            cause = add_block(builder, &rows[i]);
    for (size_t i = count; i-- > 0 && !cause;)
        if (rows[i].predates_history && rows[i].kind == FREE) cause = add_block(builder, &rows[i]);
    for (const row *row = rows; row < rows + count && !cause; row++) {
        uint64_t now = minus_or_zero(row->us, rows->us) / 1000;
        if (now > ms) add_sample(builder, RECORD_TIME, ms = now);
        if (row->kind == ALLOC) cause = add_block(builder, row);
        if (row->kind == FREE) cause = add_free(builder, row);
        if (row->kind == FAILED) add_sample(builder, RECORD_FAILED, row->size);
        if (row->kind == GROW || row->kind == SHRINK) add_held(builder, held += growth_of(row));
    }
    return cause;
}

const char *read_snapshot(builder *builder, FILE *file) {
    listing listing = {0};
    const char *cause = read_rows(builder, &listing, file);
    choose_frees(&listing);
    if (!cause) cause = choose_device(builder, &listing);
    if (!cause) {
        mark_older_blocks(&listing);
        cause = add_events(builder, listing.rows, listing.count);
    }
    free(listing.rows);
    return cause;
}
