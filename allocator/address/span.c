#include "address/span.h"

enum { SPANS_PER_CHUNK = 512 };

typedef struct span_chunk {
    struct span_chunk *next;
    span spans[SPANS_PER_CHUNK];
} span_chunk;

snug_status span_reserve(span_pool *pool, size_t count) {
    while (pool->spare_count < count) {
        span_chunk *chunk;
        TRY(NEW(chunk, 1));
        chunk->next = pool->chunks;
        pool->chunks = chunk;
        for (size_t i = SPANS_PER_CHUNK; i-- > 0;) span_recycle(pool, &chunk->spans[i]);
    }
    return SNUG_OK;
}
