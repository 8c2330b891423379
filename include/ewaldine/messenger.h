/* All that the library asks of a message-passing system. ewaldine/mpi.h fills it in from whichever MPI the caller has,
   so the library itself links none. */
#ifndef EWALDINE_MESSENGER_H
#define EWALDINE_MESSENGER_H

/* NOLINTBEGIN(modernize-*) */
#include <stdint.h>

/* Messages between two ranks with one tag, from 0 to 32767, arrive in order. The functions return zero on success. */
typedef struct {
    void* context;
    int rank;
    int size;
    int takes_device_memory; /* Whether it is CUDA-aware. */
    int takes_any_thread;    /* Whether another thread may call it while the caller passes messages of its own. */
    /* Starts to send or to receive, and does not block. */
    int (*start)(void* context, int sends, int peer, int tag, void* data, int bytes, uint64_t* ticket);
    /* Says whether that is done, which uses up the ticket. */
    int (*finish)(void* context, uint64_t ticket, int blocks, int* done);
    void (*destroy)(void* context);
} ewaldine_messenger;
/* NOLINTEND(modernize-*) */

#endif
