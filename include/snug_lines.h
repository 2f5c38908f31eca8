/* How an integration tells snug where in the program a block is asked for. Like snug_framework.h,
 * it is no public interface. */
#ifndef SNUG_LINES_H
#define SNUG_LINES_H

#include "snug.h"

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What a block is for. Traces store these numbers. */
typedef enum {
    SNUG_ROLE_OTHER,
    SNUG_ROLE_PARAMETERS,
    SNUG_ROLE_GRADIENTS,
    SNUG_ROLE_OPTIMISER,
    SNUG_ROLE_ACTIVATIONS,
    SNUG_ROLE_CACHE,
    SNUG_ROLES
} snug_role;

/* Gives the number of a site, the same for the same arguments, or 0 if there is no room for more.
 * `stack` has a row `FILE:LINE in FUNCTION` for each of the user's frames, the innermost first.
 * `detail` names a module or an autograd node. Either may be empty, and neither holds a tab. */
SNUG_API uint16_t snug_site(snug_role role, const char *stack, const char *detail);

typedef struct {
    uint16_t site;
    bool is_recorded; /* autograd has recorded some of the thread's work since its last origin */
    bool in_backward;
    /* A hash of the innermost module, unless that is the outermost one too. Otherwise 0. */
    uint32_t part;
    /* A hash of the exact place, or 0 for a place whose return does not show a new step. */
    uint64_t place;
    /* Inside a model, a hash of the outermost module and of where it was called. Otherwise 0. */
    uint64_t model_call;
} snug_origin;

/* From now on `locate` is called for every large block and for a sample of the small ones, on the
 * thread that allocates and with a heap's lock held. It may call snug_site and no more of snug, and
 * must never wait for another thread. This gives the earlier one. */
typedef snug_origin (*snug_locator)(void);
SNUG_API snug_locator snug_set_locator(snug_locator locate);

/* `is_kept` is called with no lock held, after a failure that memory from earlier work may have
 * caused. It says whether an exception's traceback keeps that work's frames alive. */
SNUG_API void snug_set_traceback_check(bool (*is_kept)(void));

/* Advice then suits a program that is started by no command of its user's. */
SNUG_API void snug_note_notebook(void);

/* The figures and lines of the out-of-memory report, or NULL and an error. The text lasts until the
 * thread's next call of snug. */
SNUG_API const char *snug_report(int device);

#ifdef __cplusplus
}
#endif

#endif
