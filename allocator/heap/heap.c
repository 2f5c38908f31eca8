#include "heap/heap.h"

void heap_open_account(heap *heap, snug_account opened) {
    uint64_t sum = 0;
    heap->accounts[opened].used = true;
    for (const account *each = heap->accounts; each < heap->accounts + SNUG_ACCOUNTS; each++)
        if (each->used) sum += min_of(each->limit, heap->limits.device_bytes);
    heap->limits.frameworks = sum;
}

void heap_use_mapped_memory(heap *heap, bool mapped) {
    for (unsigned band = 0; band < SIZE_BANDS; band++)
        heap->zone_of_band[band] =
            (uint8_t)(mapped && heap->backing.own.mapped ? band : segment_zone_of(band));
}

span *heap_find_scrap(const heap *heap, const lane *lane, zone zone, uint64_t size) {
    span *found = index_find(&lane->free[zone], size);
    if (!found) return NULL;
    MAPPINGS_EACH (active, &heap->backing, found->region, found->address, found->address + size) {
        if (active->address >= found->address && mapping_end(active) <= span_end(found))
            return NULL;
    }
    return found;
}
