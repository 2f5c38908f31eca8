/* Reads the calling thread's Python stack without the GIL.
 *
 * PyTorch's operators run with the GIL released, and taking it back could deadlock with a thread
 * that holds it and waits for one of the operator's locks. There is no need to: only a thread
 * itself changes its frames, and they keep their code and their locals alive. Nothing here counts a
 * reference or allocates. Python's functions for this do both, so its structures are read directly,
 * at offsets that snugalloc/frameworks/python_layout.py measures in the running interpreter. */
#ifndef SNUG_PYTHON_STACK_H
#define SNUG_PYTHON_STACK_H

#include "common.h"

typedef struct {
    const char *frame, *code;
} python_frame;

/* Gives false if this process has no Python. Call it before the others. */
bool python_stack_start(const snug_python_layout *layout);

/* `code` is NULL past the outermost frame, and on a thread that runs no Python. */
python_frame python_innermost(void);
python_frame python_caller(python_frame frame);

/* Differs between any two instructions, and is cheap. */
uint64_t python_frame_hash(python_frame frame);

/* The value of a variable, also of one that a closure shares. */
const void *python_variable(python_frame frame, int number);

int python_line(python_frame frame);

/* These write UTF-8, with control characters replaced. Of a long text they keep the end. */
void python_file(python_frame frame, char *text, size_t capacity);
void python_function(python_frame frame, char *text, size_t capacity);

const char *python_type_name(const void *object);

#endif
