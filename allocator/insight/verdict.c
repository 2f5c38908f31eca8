#include "insight/verdict.h"

#include "platform/host_memory.h"

#include <inttypes.h>

/* Without NVML, this much of what snug does not hold is put down to this process's own context. */
#define OWN_CONTEXT_BYTES (1536 * MIB)
/* What the host heap leaves as its headroom. */
#define HOST_HEADROOM_BYTES (512 * MIB)

enum {
    IDLE_SHARE = 16,         /* of what is held: less idle memory is never the cause */
    LEFT_OVER_SHARE = 8,     /* of what is live: likewise for what a traceback keeps */
    EARLIER_CELLS_SHARE = 4, /* and for what a notebook's earlier cells keep */
    MANY_LAYERS = 4,         /* fewer could not have shown a leak as steps either */
    MANY_BLOCKS = 32         /* from one line, with no step between them */
};

static bool (*_Atomic traceback_is_kept)(void);
static atomic_bool in_notebook;

void snug_set_traceback_check(bool (*is_kept)(void)) { traceback_is_kept = is_kept; }
void snug_note_notebook(void) { in_notebook = true; }

bool verdict_knows_lines(const shortage *facts) {
    uint64_t unplaced = 0;
    for (const holder *each = facts->holders.largest; each < facts->holders.largest + HOLDERS_SHOWN;
         each++)
        if (!*sites_at(each->site)->stack && !sites_at(each->site)->role) unplaced += each->bytes;
    return facts->holders.known - unplaced > (facts->live + facts->host.live) / 2;
}

bool verdict_host_has_room(const shortage *facts) {
    uint64_t spare = minus_or_zero(host_memory_to_spare(facts->host.held), HOST_HEADROOM_BYTES);
    return facts->requested <= spare + facts->host.held - facts->host.live;
}

static bool overflow_could_help(const shortage *facts) {
    return !facts->in_pool && !facts->host.is_automatic && !facts->host.is_refused &&
           source_host_is_offered(facts->device) &&
           (facts->limit_source || !source_is_integrated(facts->device)) &&
           verdict_host_has_room(facts);
}

static uint64_t reachable(const shortage *facts) { return facts->held + facts->device_free; }

/* Whether the request would have been served, had all memory that is not live been at hand. */
static bool would_fit(const shortage *facts) {
    return shortage_needed(facts) <= min_of(reachable(facts), facts->limit);
}

/* Each of these says its verdict and gives true, or says nothing. */

static bool hung_stream(words *words, const shortage *facts) {
    if (!facts->timed_out || !would_fit(facts)) return false;
    say(words, "a stream did not finish in time, and freed memory is still in its use.\nNext: look "
               "for a kernel or a collective that hangs.");
    return true;
}

static bool old_traceback(words *words, const shortage *facts) {
    bool (*is_kept)(void) = traceback_is_kept;
    if (facts->left_over <= facts->live / LEFT_OVER_SHARE || facts->requested > reachable(facts) ||
        !is_kept || !is_kept())
        return false;
    say(words,
        "the traceback of an earlier exception keeps its frames alive, and with them up to "
        "%s.\nNext: %s",
        SIZE_TEXT(min_of(facts->left_over, facts->live)),
        in_notebook ? "run `1/0` in a cell, which replaces that traceback, and then `import gc; "
                      "gc.collect()`; or restart the kernel. What a cell's own variables hold "
                      "needs `del` too."
                    : "try again after the `except` block and not inside it, and keep no reference "
                      "to the exception (at a prompt, run `1/0` to replace it).");
    return true;
}

static bool idle_pool(words *words, const shortage *facts) {
    if (facts->idle_in_pools <= facts->held / IDLE_SHARE || !would_fit(facts)) return false;
    say(words,
        "the pool of a CUDA graph or a MemPool keeps %s that no tensor uses now, and that nothing "
        "else may have.\nNext: delete the graphs or pools that you are done with, or let graphs "
        "share one with `torch.cuda.graph(graph, pool=other.pool())`.",
        SIZE_TEXT(facts->idle_in_pools));
    return true;
}

static bool leak(words *words, const shortage *facts) {
    const piles *piles = &facts->piles;
    if (!verdict_knows_lines(facts) && facts->census.accumulated) {
        say(words,
            "steady growth that looks like a leak: %s has piled up over the run.\nNext: look for "
            "tensors or models that are kept from step to step or fold to fold.",
            SIZE_TEXT(facts->census.accumulated));
        return true;
    }
    if (!facts->piles_explain) return false;
    bool is_cache = piles->cache_bytes > piles->bytes / 2;
    say(words, "%s. By step %" PRIu64 " it has piled up ",
        is_cache ? "a cache that keeps growing" : "steady growth that looks like a leak",
        piles->steps);
    say_piles(words, piles);
    say(words, ".\nNext: ");
    if (is_cache)
        say(words, "if it is meant to grow, the job is too large: bound its length, or use a "
                   "smaller batch. If not, it is a leak: drop it between requests.");
    else if (piles->largest[0].where.role == SNUG_ROLE_PARAMETERS)
        say(words, "earlier models are still alive. Drop each one, with its optimiser, before the "
                   "next is made, or keep its state_dict on the CPU.");
    else if (facts->layers.step_was_in_doubt)
        say(words, "find what keeps this line's results. A loss or an output keeps its whole "
                   "graph: use .item() or .detach(). If this loop is one forward pass, the job is "
                   "too large.");
    else if (piles->largest[0].where.role == SNUG_ROLE_ACTIVATIONS)
        say(words, "find what keeps this line's results. A loss or an output keeps its whole "
                   "graph: use .item() or .detach(), or torch.no_grad() for evaluation.");
    else
        say(words, "find what keeps this line's results, and drop them or move them to the CPU. "
                   "If they are a cache that grows on purpose, the job is too large: bound it.");
    return true;
}

static bool earlier_cells(words *words, const shortage *facts) {
    if (!in_notebook || facts->of_other_cells <= facts->live / EARLIER_CELLS_SHARE ||
        facts->requested > reachable(facts))
        return false;
    say(words,
        "results of earlier cells are still alive, with %s of activations.\nNext: drop each with "
        "`%%xdel NAME`, which clears the shell's own references too. What In[8] has shown is named "
        "`_8`.",
        SIZE_TEXT(min_of(facts->of_other_cells, facts->live)));
    return true;
}

static bool stranded(words *words, const shortage *facts) {
    uint64_t idle = minus_or_zero(facts->held, facts->live + facts->pending + facts->idle_in_pools);
    if (idle <= facts->held / IDLE_SHARE || !would_fit(facts)) return false;
    if (facts->in_pool) {
        say(words,
            "%s is free, but out of this pool's reach while its graph is captured.\nNext: "
            "call torch.cuda.empty_cache() before the capture.",
            SIZE_TEXT(idle));
        return true;
    }
    say(words, "%s is free but stranded beside blocks that survive", SIZE_TEXT(idle));
    if (facts->survivor) {
        say(words, ", such as those of ");
        say_site(words, sites_at(facts->survivor), CALLERS_SHOWN);
    }
    say(words, ".\nNext: make long-lived tensors before the short-lived ones, or copy the "
               "survivors with .clone() and drop the originals.");
    return true;
}

static const char *overflow_setting(void) {
    return in_notebook ? "`snugalloc.install(overflow=\"auto\")`" : "`snug run --overflow auto`";
}

static bool cap(words *words, const shortage *facts) {
    if (!facts->limit_source || shortage_needed(facts) > reachable(facts)) return false;
    say(words, "your cap. The card has room for this.\nNext: raise the limit above %s",
        SIZE_TEXT(max_of(shortage_needed(facts), facts->limit)));
    if (in_notebook && *facts->limit_source == 'S')
        say(words, " with `snugalloc.install(limit=...)`");
    if (overflow_could_help(facts)) say(words, ", or finish anyway with %s", overflow_setting());
    say(words, ".");
    return true;
}

static bool neighbour(words *words, const shortage *facts) {
    uint64_t others = facts->neighbours.known ? facts->neighbours.bytes
                                              : minus_or_zero(facts->outside, OWN_CONTEXT_BYTES);
    uint64_t needed = shortage_needed(facts);
    if (needed <= reachable(facts) || needed > min_of(reachable(facts) + others, facts->limit) ||
        others <= facts->device_bytes / IDLE_SHARE)
        return false;
    say(words, "another process. Without it there would be room.\nNext: stop it, or start it with "
               "`snug run --idle-release 10` so that it gives idle memory back.");
    return true;
}

static bool outsized(words *words, const shortage *facts) {
    if (facts->requested <= facts->device_bytes / 2) return false;
    say(words, "one outsized request.\nNext: check the shapes at this line; split the input, or "
               "work on it in tiles.");
    return true;
}

/* The step had not finished, so how much it lacks is unknown. */
static bool too_large(words *words, const shortage *facts) {
    const holder *largest = facts->holders.largest;
    bool shares_host = source_is_integrated(facts->device);
    say(words, "the job is too large for this %s. It had reached %s, and its full need is unknown.",
        shares_host ? "machine, whose GPU uses the host's memory" : "card",
        SIZE_TEXT(shortage_needed(facts) + facts->host.live));
    if (facts->layers.depth >= MANY_LAYERS) {
        say(words,
            " The last %" PRIu32 " passes of a loop were taken for layers. If they were batches, "
            "something keeps their graphs.",
            facts->layers.depth);
    } else if (!sites_at(largest->site)->role && largest->blocks >= MANY_BLOCKS &&
               !facts->piles.steps && largest->bytes > (facts->live + facts->host.live) / 2) {
        say(words, " Or it is a leak, if the blocks of ");
        say_site(words, sites_at(largest->site), 0);
        say(words, " are not all meant to stay.");
    }
    say(words, "\nNext: use a smaller batch or checkpointing");
    if (overflow_could_help(facts)) {
        say(words, ", or finish anyway with %s.", overflow_setting());
        if (!in_notebook) say(words, " `snug measure COMMAND` says how much it needs.");
    } else {
        say(words, facts->in_pool ? ", or capture less in one graph or pool." : ".");
    }
    return true;
}

void verdict_say(words *words, const shortage *facts) {
    static bool (*const verdicts[])(struct words *, const shortage *) = {
        hung_stream, old_traceback, leak,      earlier_cells, idle_pool,
        stranded,    cap,           neighbour, outsized,      too_large};
    for (size_t i = 0; i < COUNT(verdicts) && !verdicts[i](words, facts); i++) continue;
}
