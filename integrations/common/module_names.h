/* The names that PyTorch's modules have within their models, such as `decoder.layers.3.mlp`.
 *
 * Reading them takes the GIL, so a model that is seen for the first time is named by a pending
 * call, which Python runs as soon as the operator has returned. Python runs those on the main
 * thread only, and so only that thread has names, and the table needs no lock. */
#ifndef SNUG_MODULE_NAMES_H
#define SNUG_MODULE_NAMES_H

#include "python_stack.h"

void module_names_start(void);

/* `module` is in a frame of this thread. The name is empty for a whole model. It is NULL where it
 * is unknown, or not known yet. `*serial` then is 0, and otherwise differs for each naming. */
const char *module_name(const void *module, uint64_t *serial);

#endif
