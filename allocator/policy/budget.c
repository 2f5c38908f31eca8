#include "policy/budget.h"

#include <string.h>

#define LEAST_HEADROOM_BYTES (512 * MIB)
#define MEDIUM_PAGE_BYTES (LARGEST_PAGE_BYTES / 2)
#define FINE_PAGE_BYTES (4 * MIB)
#define MEDIUM_SEGMENT_BYTES (20 * MIB)
/* A block that needs a granule of its own at the end repays its own handles only from these sizes.
 * The second applies after a trim, since the next trim is then likely to come before any trade. */
#define LEAST_UNEVEN_WHOLE_BYTES (128 * MIB)
#define LEAST_REGROWN_WHOLE_BYTES (32 * MIB)
/* With overflow, memory keeps changing hands, and a handle that cannot be traded yet makes a block
 * spill. */
#define LEAST_OVERFLOWING_WHOLE_BYTES (32 * MIB)

/* Each of these divides the quantity that its comment names. */
enum {
    HEADROOM_SHARE = 64,      /* the device; on an H100, NCCL alone takes 564 MiB */
    LARGE_PAGE_SHARE = 600,   /* the capacity */
    MEDIUM_PAGE_SHARE = 1600, /* the capacity */
    REGROWN_PAGE_SHARE = 200, /* the capacity */
    BLOCK_PAGE_SHARE = 32,    /* the block: its pages may be this large on any device */
    TIGHT_SHARE = 9,          /* the capacity: with less to spare, it is nearly full */
    FULL_SHARE = 20,          /* the capacity: with less to spare, pages are single granules */
    SLACK_SHARE = 2,          /* the peak */
    WHOLE_SLACK_SHARE = 4,    /* the peak */
    WHOLE_EXCESS_SHARE = 10,  /* the growth since the last trim */
    ROUNDING_SHARE = 1024,    /* the blocks that have had exact ends */
    HEADROOM_MOVES_SHARE = 8, /* the headroom: once this much has moved, it is taken first */
    CROSSING_SHARE = 8,       /* the device, or its limit */
    REGROWTH_SHARE = 8        /* what was live at the last trim */
};

/* A window of recent peaks lasts until this many times the device has been allocated. */
enum { WINDOW_DEVICES = 64 };

uint64_t budget_headroom(const heap *heap) {
    if (heap->backing.own.is_host) return LEAST_HEADROOM_BYTES;
    return max_of(LEAST_HEADROOM_BYTES, heap->limits.device_bytes / HEADROOM_SHARE);
}

snug_status budget_room(const heap *heap, const source *source, room *room) {
    const backing *backing = &heap->backing;
    uint64_t limit = heap_limit(heap), free_bytes;
    TRY(source->available(source, backing->held.current, &free_bytes));
    if (source->is_foreign && limit >= heap->limits.device_bytes) limit = UINT64_MAX;
    uint64_t under_limit = minus_or_zero(limit, backing->held.current + backing->incoming);
    room->device_free = free_bytes;
    room->all = round_down(min_of(under_limit, free_bytes), source->granule);
    room->outside_headroom = round_down(
        min_of(under_limit, minus_or_zero(free_bytes, budget_headroom(heap))), source->granule);
    return SNUG_OK;
}

void budget_note_demand(budget *budget, const heap *heap) {
    uint64_t *peaks = budget->since_trim.recent_peaks;
    if (heap->usage.allocated >= budget->since_trim.window_end) {
        budget->since_trim.window_end =
            heap->usage.allocated + WINDOW_DEVICES * heap->limits.device_bytes;
        peaks[1] = peaks[0];
        peaks[0] = 0;
    }
    peaks[0] = max_of(peaks[0], heap->usage.live);
    budget->since_trim.high_water = max_of(budget->since_trim.high_water, heap->usage.live);
}

static void use_fine_zone(heap *heap, bool fine) {
    if (!heap_grows_mapped(heap)) return;
    for (unsigned band = ZONE_SMALL + 1; band < SIZE_BANDS; band++)
        heap->zone_of_band[band] = (uint8_t)(fine ? ZONE_FINE : band);
}

void budget_note_trim(budget *budget, heap *heap) {
    memset(&budget->since_trim, 0, sizeof budget->since_trim);
    budget->since_trim.high_water = budget->since_trim.live_at_start = heap->usage.live;
    use_fine_zone(heap, false);
}

static uint64_t capacity_of(const heap *heap, const room *room) {
    return heap->backing.held.current + room->all;
}

/* The bytes by which recent peaks, this block's included, stay below the capacity. */
static uint64_t to_spare(const budget *budget, const heap *heap, const room *room, uint64_t size) {
    const uint64_t *peaks = budget->since_trim.recent_peaks;
    return minus_or_zero(capacity_of(heap, room),
                         max_of(heap->usage.live + size, max_of(peaks[0], peaks[1])));
}

void budget_choose_zones(const budget *budget, heap *heap, const room *room, uint64_t size) {
    use_fine_zone(heap, to_spare(budget, heap, room, size) < capacity_of(heap, room) / TIGHT_SHARE);
}

static uint64_t page_bytes(const budget *budget, const heap *heap, const room *room, zone zone,
                           uint64_t size) {
    static const uint64_t usual[MAPPED_ZONES] = {[ZONE_LOWER_MEDIUM] = MEDIUM_PAGE_BYTES,
                                                 [ZONE_UPPER_MEDIUM] = MEDIUM_PAGE_BYTES,
                                                 [ZONE_LARGE] = LARGEST_PAGE_BYTES,
                                                 [ZONE_FINE] = FINE_PAGE_BYTES,
                                                 [ZONE_WHOLE] = LARGEST_PAGE_BYTES};
    uint64_t capacity = capacity_of(heap, room), granule = heap_granule(heap), page = usual[zone];
    if (zone == ZONE_FINE && to_spare(budget, heap, room, size) < capacity / FULL_SHARE)
        return granule;
    /* Growth that follows a trim may recur with every step, so there its time counts for more. */
    uint64_t share = budget->since_trim.live_at_start ? REGROWN_PAGE_SHARE
                     : zone < ZONE_LARGE              ? MEDIUM_PAGE_SHARE
                                                      : LARGE_PAGE_SHARE;
    uint64_t most = max_of(capacity / share, size / BLOCK_PAGE_SHARE);
    return max_of(granule, round_down(min_of(page, most), granule));
}

/* A page that has moved is likely to move again, so each byte moved allows one of growth instead.
 */
static uint64_t slack_bytes(const budget *budget, const heap *heap, zone zone, uint64_t peak) {
    uint64_t held = heap->backing.held.current;
    uint64_t extra = peak / (zone == ZONE_WHOLE ? WHOLE_SLACK_SHARE : SLACK_SHARE) +
                     budget->since_trim.moved_bytes;
    return held <= heap->limits.preallocated ? 0 : minus_or_zero(peak + min_of(extra, peak), held);
}

/* A job that empties its cache often grows back by a block or two each time, and frees them again.
 */
static bool is_regrowth(const budget *budget, const heap *heap, uint64_t size) {
    uint64_t start = budget->since_trim.live_at_start;
    return start && heap->usage.live < start + min_of(start / REGROWTH_SHARE, 2 * size);
}

/* Whether most of the block lies above all that has been live. */
static bool is_growth(const budget *budget, const heap *heap, uint64_t size) {
    return heap->usage.live + size / 2 > budget->since_trim.high_water;
}

/* Handles that were made for one block are wasted if its size never comes again. So they are made
 * while the job grows, and for little more than it has grown by. */
static bool gets_own_handles(const budget *budget, const heap *heap, uint64_t size, uint64_t peak) {
    uint64_t growth = peak - budget->since_trim.live_at_start;
    uint64_t least = size % heap_granule(heap) == 0     ? LEAST_WHOLE_BYTES
                     : budget->since_trim.live_at_start ? LEAST_REGROWN_WHOLE_BYTES
                                                        : LEAST_UNEVEN_WHOLE_BYTES;
    if (size < least) return false;
    if (heap->limits.preallocated >= peak) return false; /* the pages for it are there already */
    if (is_growth(budget, heap, size)) return true;
    return budget->since_trim.whole_bytes + size <= growth + growth / WHOLE_EXCESS_SHARE &&
           (heap->usage.live + size == peak || size <= slack_bytes(budget, heap, ZONE_WHOLE, peak));
}

layout budget_layout(const budget *budget, const heap *heap, const room *room, zone zone,
                     uint64_t size, bool can_move, bool can_overflow) {
    uint64_t peak = max_of(budget->since_trim.high_water, heap->usage.live + size);
    bool may_be_exact = can_move && !is_regrowth(budget, heap, size);
    if (may_be_exact && (!can_overflow || size >= LEAST_OVERFLOWING_WHOLE_BYTES) &&
        gets_own_handles(budget, heap, size, peak))
        zone = ZONE_WHOLE;
    /* What a job loads may be dropped piecemeal, and PyTorch's default then frees each piece.
     * Until memory has had to move or been trimmed, all growth is taken for loading. */
    bool is_loading = may_be_exact && zone == ZONE_LARGE &&
                      (is_growth(budget, heap, size) ||
                       !(budget->since_trim.live_at_start || budget->since_trim.moved_bytes));
    return (layout){.zone = zone,
                    .page = page_bytes(budget, heap, room, zone, size),
                    .ends_exactly = zone == ZONE_WHOLE || is_loading,
                    .rounding =
                        minus_or_zero((budget->since_trim.exact_bytes + size) / ROUNDING_SHARE,
                                      budget->since_trim.rounded_bytes),
                    .slack = slack_bytes(budget, heap, zone, peak)};
}

void budget_note_block(budget *budget, const heap *heap, const layout *layout, const span *block) {
    if (!layout->ends_exactly) return;
    const mapping *last = backing_mapping_at(&heap->backing, block->region, span_end(block) - 1);
    uint64_t unused = mapping_end(last) - span_end(block), granule = heap_granule(heap);
    budget->since_trim.exact_bytes += block->size;
    if (last->handle->size > granule && unused < granule)
        budget->since_trim.rounded_bytes += unused;
    if (layout->zone == ZONE_WHOLE) budget->since_trim.whole_bytes += block->size;
}

bool budget_prefers_headroom(const budget *budget, const heap *heap) {
    return budget->since_trim.moved_bytes > budget_headroom(heap) / HEADROOM_MOVES_SHARE;
}

bool budget_prefers_rezoning(const budget *budget, const heap *heap) {
    return budget->since_trim.crossed_bytes >= heap_limit(heap) / CROSSING_SHARE;
}

/* These are the sizes of PyTorch's default allocator, which plain segments must not fall behind. */
uint64_t budget_segment_bytes(const source *source, uint64_t size) {
    bool is_medium = size > SMALL_BLOCK_BYTES && size < LARGE_BLOCK_BYTES;
    return round_up(is_medium ? MEDIUM_SEGMENT_BYTES : size, source->granule);
}
