/* One framework's blocks on one device. */
#ifndef SNUG_ACCOUNT_H
#define SNUG_ACCOUNT_H

#include "address/span.h"
#include "base/gauge.h"

typedef struct {
    gauge blocks, bytes, requested;
} gauges;

/* The warm path serves an account only once it is `used`, which a miss sets. */
typedef struct {
    bool used;
    uint64_t limit, failures;
    gauges live[SNUG_SIZE_GROUPS];
} account;

WARM bool account_allows(const account *account, uint64_t size) {
    return account->live[SNUG_ALL_SIZES].bytes.current + size <= account->limit;
}

WARM gauges *account_group(account *account, const span *block) {
    return &account->live[block->size > MIB ? SNUG_ABOVE_1_MIB : SNUG_UP_TO_1_MIB];
}

WARM void gauges_add(gauges *gauges, const span *block) {
    gauge_add(&gauges->blocks, 1);
    gauge_add(&gauges->bytes, block->size);
    gauge_add(&gauges->requested, block->requested);
}

WARM void gauges_remove(gauges *gauges, const span *block) {
    gauges->blocks.current--;
    gauges->bytes.current -= block->size;
    gauges->requested.current -= block->requested;
}

WARM void account_add(account *account, const span *block) {
    gauges_add(&account->live[SNUG_ALL_SIZES], block);
    gauges_add(account_group(account, block), block);
}

WARM void account_remove(account *account, const span *block) {
    gauges_remove(&account->live[SNUG_ALL_SIZES], block);
    gauges_remove(account_group(account, block), block);
}

#endif
