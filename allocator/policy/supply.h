/* Provides the handles for one block: idle ones from elsewhere, new ones, or new ones in exchange
 * for idle ones of the wrong size. Nothing here waits for the device or leaves the lock. */
#ifndef SNUG_SUPPLY_H
#define SNUG_SUPPLY_H

#include "policy/budget.h"
#include "policy/idle.h"

typedef struct {
    heap *heap;
    budget *budget;
    layout layout;      /* its slack shrinks with each new handle */
    uint64_t allowance; /* the bytes that may still be created */
    bool exhaustive;
    idle_search search;
} supply;

/* Makes idle handles loose, unless growth is preferred, and tells whether they and the allowance
 * cover `missing` bytes. */
snug_status supply_gather(supply *supply, uint64_t missing, bool *is_enough);

/* Gives a loose handle of at most `largest` bytes, or NULL. */
snug_status supply_obtain(supply *supply, uint64_t largest, handle **obtained);

#endif
