/* One thread for what must happen with no call from the program: returning idle device memory,
 * returning host memory once overflow has ended, and sampling the host for a trace. It exists only
 * if an option asks for one of these. */
#ifndef SNUG_CARETAKER_H
#define SNUG_CARETAKER_H

#include "base/messages.h"

/* `idle_seconds` is negative to keep idle memory. Starts at most once. */
snug_status caretaker_start(double idle_seconds);

/* One round of its work. */
void caretaker_round(void);

#endif
