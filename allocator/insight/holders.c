#include "insight/holders.h"

#include <inttypes.h>
#include <string.h>

enum { PILE_SHARE = 10 }; /* of all that has piled up: a smaller pile is not named */

tally tally_begin(void) {
    unsigned count = sites_count();
    /* The sums of the lines follow those of the sites, which are at least as many. */
    return (tally){count > 1 ? libc.calloc(2 * (size_t)count + 1, sizeof(holder)) : NULL, count};
}

void tally_add(tally *tally, const span *block) {
    if (!tally->of_site || !block->site || block->site >= tally->site_count) return;
    holder *sum = &tally->of_site[block->site];
    sum->bytes += sample_weight(block->size);
    sum->blocks += sample_weight(block->size) / block->size;
    sum->estimated |= block->size < SAMPLE_BYTES;
}

static void rank(holders *holders, holder entry) {
    for (holder *place = holders->largest; place < holders->largest + HOLDERS_SHOWN; place++)
        if (entry.bytes > place->bytes) {
            holder displaced = *place;
            *place = entry;
            entry = displaced;
        }
}

holders tally_end(tally *tally, ledger *ledger) {
    holders holders = {0};
    if (!tally->of_site) return holders;
    holder *of_line = tally->of_site + tally->site_count;
    for (unsigned number = 1; number < tally->site_count; number++) {
        const holder *part = &tally->of_site[number];
        holder *sum = &of_line[sites_at(number)->line];
        if (part->bytes > tally->of_site[sum->site].bytes) sum->site = (uint16_t)number;
        sum->bytes += part->bytes;
        sum->blocks += part->blocks;
        sum->estimated |= part->estimated;
        holders.of_role[sites_at(number)->role] += part->bytes;
        holders.known += part->bytes;
    }
    for (unsigned line = 1; line <= tally->site_count; line++) rank(&holders, of_line[line]);
    libc.free(tally->of_site);
    if (!ledger) return holders;
    lock_acquire(&ledger->lock);
    for (holder *each = holders.largest; each < holders.largest + HOLDERS_SHOWN; each++)
        each->grown = growth_of(&ledger->growth.lines[sites_at(each->site)->line]);
    lock_release(&ledger->lock);
    return holders;
}

static bool is_called_from(const char *stack, const char *callers) {
    for (; *stack; stack = stack_callers(stack))
        if (!strcmp(stack, callers)) return true;
    return !*callers;
}

static bool is_under(const site *line, const site *group) {
    return line->role == group->role && (*group->stack || !*line->stack) &&
           is_called_from(line->stack, group->stack);
}

static bool is_named(const piles *piles, const site *line) {
    for (size_t i = 0; i < PILES_SHOWN; i++)
        if (piles->largest[i].bytes && is_under(line, &piles->largest[i].where)) return true;
    return false;
}

static uint64_t pile_under(const growth *growth, const piles *piles, const site *group,
                           bool at_failure) {
    uint64_t sum = 0;
    for (unsigned line = 1; line < growth->line_count; line++)
        if (is_under(sites_line(line), group) && !is_named(piles, sites_line(line)))
            sum += growth_pile(growth, line, at_failure);
    return sum;
}

/* Takes the largest pile that has no name yet, and goes out to its callers for as long as that
 * gathers much more: a model whose every line leaks is kept by the line that calls it. */
static void name_next_pile(const growth *growth, piles *piles, size_t index, bool at_failure) {
    unsigned largest = 0;
    uint64_t bytes = 0;
    for (unsigned line = 1; line < growth->line_count; line++) {
        uint64_t pile = growth_pile(growth, line, at_failure);
        if (pile > bytes && !is_named(piles, sites_line(line))) largest = line, bytes = pile;
    }
    site where = *sites_line(largest), outer = where;
    while (bytes && *(outer.stack = stack_callers(outer.stack))) {
        uint64_t gathered = pile_under(growth, piles, &outer, at_failure);
        if (gathered > bytes + bytes / 2) where = outer, bytes = gathered;
    }
    piles->largest[index].bytes = bytes ? pile_under(growth, piles, &where, at_failure) : 0;
    piles->largest[index].where = where;
}

piles piles_of(const growth *growth, bool at_failure) {
    piles piles = {.bytes = growth_piled(growth, at_failure), .steps = growth->steps};
    for (unsigned line = 1; line < growth->line_count; line++)
        if (growth->lines[line].role == SNUG_ROLE_CACHE)
            piles.cache_bytes += growth_pile(growth, line, at_failure);
    for (size_t i = 0; piles.bytes && i < PILES_SHOWN; i++)
        name_next_pile(growth, &piles, i, at_failure);
    /* Gradients and optimiser state pile up because a model does, so its line comes first. */
    for (size_t i = 1; i < PILES_SHOWN; i++)
        if (piles.largest[i].bytes && piles.largest[i].where.role == SNUG_ROLE_PARAMETERS) {
            __typeof__(piles.largest[0]) first = piles.largest[0];
            piles.largest[0] = piles.largest[i];
            piles.largest[i] = first;
            break;
        }
    return piles;
}

void say_piles(words *words, const piles *piles) {
    for (size_t i = 0; i < PILES_SHOWN; i++) {
        if (i && piles->largest[i].bytes <= piles->bytes / PILE_SHARE) continue;
        say(words, "%s%s at ", i ? "; " : "", SIZE_TEXT(piles->largest[i].bytes));
        say_site(words, &piles->largest[i].where, CALLERS_SHOWN);
    }
}

void say_holders(words *words, const holders *holders) {
    static const char *const roles[SNUG_ROLES] = {"other",           "parameters",  "gradients",
                                                  "optimiser state", "activations", "caches"};
    say(words, "\nLines that hold it:");
    for (const holder *each = holders->largest;
         each < holders->largest + HOLDERS_SHOWN && each->bytes; each++) {
        say(words, "\n%12s in %s%" PRIu64 " block%s", SIZE_TEXT(each->bytes),
            each->estimated ? "about " : "", each->blocks, each->blocks == 1 ? "" : "s");
        if (each->grown > each->bytes / 100) say(words, ", grown by %s", SIZE_TEXT(each->grown));
        say(words, ": ");
        say_site(words, sites_at(each->site), CALLERS_SHOWN);
    }
    if (holders->of_role[SNUG_ROLE_OTHER] == holders->known) return;
    const char *before = "\nBy kind: ";
    for (int role = 1; role <= SNUG_ROLES; role++) {
        if (!holders->of_role[role % SNUG_ROLES]) continue;
        say(words, "%s%s %s", before, roles[role % SNUG_ROLES],
            SIZE_TEXT(holders->of_role[role % SNUG_ROLES]));
        before = ", ";
    }
    say(words, ".");
}
