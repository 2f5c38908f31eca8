/* Live blocks by address: a hash table chained through the spans themselves. */
#ifndef SNUG_BLOCK_TABLE_H
#define SNUG_BLOCK_TABLE_H

#include "address/span.h"

typedef struct {
    span **buckets;
    size_t count, capacity; /* count <= capacity == buckets / 2 */
    unsigned shift;
} block_table;

/* Makes room for one more block. Needed once before any other call. */
snug_status block_table_reserve(block_table *table);

WARM span **block_table_bucket(const block_table *table, uint64_t address) {
    return &table->buckets[scramble(address / SNUG_ALIGNMENT) >> table->shift];
}

WARM void block_table_insert(block_table *table, span *block) {
    span **bucket = block_table_bucket(table, block->address);
    block->next = *bucket;
    *bucket = block;
    table->count++;
}

/* The link that points to the block at `address`, or to NULL. */
WARM span **block_table_find(const block_table *table, uint64_t address) {
    span **link = block_table_bucket(table, address);
    while (*link && (*link)->address != address) link = &(*link)->next;
    return link;
}

WARM void block_table_remove(block_table *table, span **link) {
    *link = (*link)->next;
    table->count--;
}

#endif
