/* Says once, before the crash, that steady growth will fill the card. */
#ifndef SNUG_WARNING_H
#define SNUG_WARNING_H

#include "heap/heap.h"

/* Needs the device's heap locked, and its context current. */
void warning_give_if_due(const heap *heap);

#endif
