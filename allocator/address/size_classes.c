#include "address/size_classes.h"

enum { MOST_COMPARED = 64 };

static bool is_open_ended(const span *span) { return span->after->state == SPAN_VACANT; }

static bool is_better(const span *one, const span *other) {
    if (is_open_ended(one) != is_open_ended(other)) return is_open_ended(other);
    return one->size != other->size ? one->size < other->size : one->address < other->address;
}

span *index_find_best(const span_index *index, uint64_t size) {
    span *best = NULL;
    unsigned compared = 0;
    INDEX_EACH (each, index, size) {
        if (best && (++compared > MOST_COMPARED ||
                     (!is_open_ended(best) && span_class(each) > span_class(best))))
            break;
        if (each->size >= size && (!best || is_better(each, best))) best = each;
    }
    return best;
}
