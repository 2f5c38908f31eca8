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
