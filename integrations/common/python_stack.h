/* Reads the calling thread's Python stack without the GIL.
 *
 * PyTorch's operators run with the GIL released, and taking it back could deadlock with a thread
 * that holds it and waits for one of the operator's locks. There is no need to: only a thread
 * itself changes its frames, and they keep their code and their locals alive. Nothing here counts a
 * reference or allocates. Python's functions for this do both, so its structures are read directly,
 * at offsets that snugalloc/frameworks/python_layout.py measures in the running interpreter. */
#ifndef SNUG_PYTHON_STACK_H
#define SNUG_PYTHON_STACK_H

#include "base/common.h"
#include "common.h"

typedef struct {
    const char *frame, *code;
} python_frame;

/* Gives false if this process has no Python. Call it before the others. */
bool python_stack_start(const snug_python_layout *layout);

/* `code` is NULL past the outermost frame, and on a thread that runs no Python. */
python_frame python_innermost(void);
python_frame python_caller(python_frame frame);

/* As snug_watch_modules. The GIL is held. */
void python_watch_calls(const void *code, int variable);

/* The module whose call this frame is, or NULL. */
const void *python_module_called_in(python_frame frame);

/* The whole stack in a few words. Each hash differs between any two instructions. */
typedef struct {
    const void *module, *model; /* the innermost and the outermost that is being called, or NULL */
    uint64_t inner;             /* a hash of the frames within `model`, and of their modules */
    uint64_t outer;             /* one of `model` and the other frames; 0 if there is no frame */
} python_summary;

python_summary python_summarise(void);

static inline uint64_t mix(uint64_t hash, uint64_t more) {
    hash = scramble(hash ^ more);
    return hash ^ hash >> 29;
}

int python_line(python_frame frame);

/* These write UTF-8, with control characters replaced. Of a long text they keep the end. */
void python_file(python_frame frame, char *text, size_t capacity);
void python_function(python_frame frame, char *text, size_t capacity);

const char *python_type_name(const void *object);

#endif
