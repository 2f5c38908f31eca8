/* Moving saved activations to the host and back. Like snug_framework.h, this is no public
 * interface.
 *
 * The core decides what moves and when, copies it, and orders the streams. A framework tells it
 * what has been saved and what is about to be used, and repoints a tensor when asked to.
 *
 * A move has two halves. First the bytes are copied on a side stream, while the tensor keeps its
 * block. Later every stream is made to wait for that copy, and only then is the tensor repointed.
 * So its pointer is valid for kernels at every instant, and a move can be given up at no risk.
 *
 * The framework makes the calls of this file one at a time, except for the first three. */
#ifndef SNUG_MOVES_H
#define SNUG_MOVES_H

#include "snug_framework.h"

#ifdef __cplusplus
extern "C" {
#endif

/* These are called with none of snug's locks held. `owner` is the one given to snug_saved_note. */
typedef struct {
    /* An allocation is short of room. The framework starts to report what is saved, unless it does
     * so already, and calls snug_moves_make_room. Gives that call's result. */
    bool (*on_shortage)(int device, size_t size, bool has_failed);

    /* Fails unless only saved state refers to the block. Any later write must break the seal. */
    bool (*seal)(void *owner);

    /* Fails unless that still holds and the seal is whole. Takes `block`, and frees the old one. */
    bool (*repoint)(void *owner, void *block);
} snug_mover;

/* For PyTorch's account. `mover` must last for as long as the process. */
SNUG_API void snug_set_mover(const snug_mover *mover);

/* `load` is called once, with no lock held, when a device first has no room for a block of
 * PyTorch's and no mover has been set. It may set one. */
SNUG_API void snug_set_mover_loader(void (*load)(void));

/* While this is false nothing starts to move, and overflow only places blocks. For comparisons. */
SNUG_API void snug_allow_moves(bool allowed);

/* One block that backward will need. */
typedef struct snug_saved snug_saved;

/* Call before the first snug_saved_note, and again after a time in which the framework has not
 * reported its streams. It synchronises the device. False means that nothing can move now. */
SNUG_API bool snug_moves_begin(int device);

/* Whether the device has had room for so long that the framework may forget all, and stop. */
SNUG_API bool snug_moves_are_over(int device);

/* Call before work goes to a stream that may be new. If it is not `lasting`, all moving ends. */
SNUG_API void snug_moves_note_stream(int device, void *stream, bool lasting);

/* Call for each save, in the order of the forward pass. `*saved` is NULL for a block's first save,
 * and stays so if the block can never move. `late` says that backward is already running. */
SNUG_API void snug_saved_note(int device, void *block, void *owner, bool late, snug_saved **saved);

/* Gives up any move that is under way, since the program is about to use the block. */
SNUG_API void snug_saved_hold_still(snug_saved *saved);

/* The same, and frees `saved`. The block may have been freed already. */
SNUG_API void snug_saved_forget(snug_saved *saved);

/* Call between two operators of the forward pass. */
SNUG_API void snug_moves_forward(int device);

/* Call before each node of the backward pass, with the blocks that it has saved. */
SNUG_API void snug_moves_backward(int device, snug_saved *const *needed, size_t count);

/* Whether it has freed any of the device's memory. */
SNUG_API bool snug_moves_make_room(int device, size_t size, bool has_failed);

/* The bytes that have moved to the host so far. This may be called at any time. */
SNUG_API uint64_t snug_moved_bytes(int device);

#ifdef __cplusplus
}
#endif

#endif
