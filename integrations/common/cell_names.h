/* The names by which a notebook shows its cells, such as `In[8]`. Their files' names mean nothing
 * to a user. Any thread may read them without a lock. */
#ifndef SNUG_CELL_NAMES_H
#define SNUG_CELL_NAMES_H

#include <stdint.h>

/* The latest name of the cell that was compiled as `file`, or NULL. */
const char *cell_name(const char *file);

/* Differs after each naming. */
uint64_t cell_names_version(void);

#endif
