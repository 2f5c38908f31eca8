#include "address/block_table.h"

enum { FIRST_CAPACITY = 1024 };

snug_status block_table_reserve(block_table *table) {
    if (table->count < table->capacity) return SNUG_OK;
    block_table grown = {.capacity = max_of(FIRST_CAPACITY, 2 * table->capacity)};
    grown.shift = 64 - (unsigned)__builtin_ctzll(2 * grown.capacity);
    TRY(NEW(grown.buckets, 2 * grown.capacity));
    for (size_t i = 0; i < 2 * table->capacity; i++)
        for (span *block = table->buckets[i], *next; block; block = next) {
            next = block->next;
            block_table_insert(&grown, block);
        }
    libc.free(table->buckets);
    *table = grown;
    return SNUG_OK;
}
