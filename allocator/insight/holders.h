/* Which lines hold a GPU's live memory, and which of them pile it up. */
#ifndef SNUG_HOLDERS_H
#define SNUG_HOLDERS_H

#include "insight/ledger.h"
#include "insight/wording.h"

enum { HOLDERS_SHOWN = 6, PILES_SHOWN = 3, CALLERS_SHOWN = 4 };

typedef struct {
    uint64_t bytes, blocks, grown;
    uint16_t site;  /* the one of its line that holds most */
    bool estimated; /* small blocks are among them, and those are sampled */
} holder;

/* Lines that pile memory up. Those that share their callers are put down to the innermost frame
 * that they have in common. */
typedef struct {
    uint64_t bytes, cache_bytes, steps;
    struct {
        site where;
        uint64_t bytes;
    } largest[PILES_SHOWN];
} piles;

/* The sums over one or two heaps. Without host memory for it, `of_site` is NULL and it stays empty.
 */
typedef struct {
    holder *of_site;
    unsigned site_count;
} tally;

typedef struct {
    holder largest[HOLDERS_SHOWN]; /* unused ones have no bytes */
    uint64_t of_role[SNUG_ROLES], known;
} holders;

tally tally_begin(void);
void tally_add(tally *tally, const span *block);

/* Ends the tally. `ledger` may be NULL. */
holders tally_end(tally *tally, ledger *ledger);

/* Needs the ledger's lock. */
piles piles_of(const growth *growth, bool at_failure);

void say_holders(words *words, const holders *holders);

/* "3.00 GiB at train.py:12 (activations), and ..." */
void say_piles(words *words, const piles *piles);

#endif
