/* What libsnug.so offers to all integrations, beside the allocator. It is no public interface. */
#ifndef SNUG_INTEGRATIONS_COMMON_H
#define SNUG_INTEGRATIONS_COMMON_H

#include "snug_framework.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Says that the import hooks have seen the framework, and so will take it over or stop the program.
 * The guard asks for this. */
SNUG_API void snug_note_hooked(snug_account framework);
SNUG_API bool snug_is_hooked(snug_account framework);

/* Makes the device's primary context current if the thread has none. A framework's own allocator
 * does that by calling the runtime, and programs that call the driver rely on it. */
SNUG_API void snug_ensure_context(int device);

/* Whether the path of a loaded shared library matches `pattern`, as fnmatch reads it. */
SNUG_API bool snug_library_is_loaded(const char *pattern);

/* ---- Plain memory, for libraries that cannot use mapped memory ---- */

/* Looks for such libraries now. Every allocation that leaves the warm path does so too. */
SNUG_API void snug_notice_libraries(void);

/* For a library that only Python can see. */
SNUG_API void snug_need_plain_memory(const char *library);

/* To be called before UCX may start. If blocks lie in mapped memory, it makes UCX safe on them. */
SNUG_API void snug_expect_ucx(void);

/* The program's own choice, which yields to a library's need. */
SNUG_API snug_status snug_choose_memory(bool mapped);

/* ---- Lines ---- */

/* Offsets within Python's structures, each named for the structure and then for what lies there. */
typedef struct {
    uint64_t thread_frame, has_c_frame, c_frame_frame;
    uint64_t frame_caller, frame_code, frame_instruction, frame_locals;
    uint64_t code_file, code_name, code_instructions, text_start;
} snug_python_layout;

/* Gives blocks the sites of Python's stack from now on. `libraries` has a pattern in each row for
 * files that are not the user's. Files under `folder` are named without it. */
SNUG_API bool snug_watch_python(const snug_python_layout *layout, const char *libraries,
                                const char *folder);

/* `call_code` is the code object of a framework's __call__ for modules or layers, whose frame has
 * the module as its variable number `variable`. */
SNUG_API void snug_watch_modules(const void *call_code, int variable);

/* `node` gives the mangled name of the autograd node that the thread is running, or NULL. `count`
 * gives how many nodes the thread has made. */
SNUG_API void snug_watch_autograd(const char *(*node)(void), uint64_t (*count)(void));

/* The calling thread has opened a gradient tape, or closed one. */
SNUG_API void snug_note_tape(bool is_open);

/* From now on, frames of `file` are shown as `name`. */
SNUG_API void snug_name_cell(const char *file, const char *name);

/* `is_kept` is a `bool (*)(void)` that takes the GIL itself. See snug_set_traceback_check. */
SNUG_API void snug_watch_tracebacks(void *is_kept);

/* ---- Ctrl-C during a long wait ---- */

/* While this is on, a signal handler of Python's that raises ends the calling thread's wait with
 * SNUG_ERROR_INTERRUPTED. The caller must then call snug_raise_interrupt, and return to Python. */
SNUG_API void snug_allow_interrupts(bool allow);

/* Makes that exception Python's current one. */
SNUG_API void snug_raise_interrupt(void);

#ifdef __cplusplus
}
#endif

#endif
