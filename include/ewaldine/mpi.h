/* Ranks from an MPI communicator, for C and C++. */
#ifndef EWALDINE_MPI_H
#define EWALDINE_MPI_H

/* NOLINTBEGIN(modernize-*, bugprone-sizeof-expression) */
#include <mpi.h>
#include <stdlib.h>
#include <string.h>
#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

#include "ewaldine/ewaldine.h"

static inline int ewaldine_mpi_start_(void* context, int sends, int peer, int tag, void* data, int bytes,
                                      uint64_t* ticket) {
    MPI_Request request;
    MPI_Comm comm = *(MPI_Comm*)context;
    const int status = sends != 0 ? MPI_Isend(data, bytes, MPI_BYTE, peer, tag, comm, &request)
                                  : MPI_Irecv(data, bytes, MPI_BYTE, peer, tag, comm, &request);
    memcpy(ticket, (const void*)&request, sizeof request);
    return status;
}

static inline int ewaldine_mpi_finish_(void* context, uint64_t ticket, int blocks, int* done) {
    MPI_Request request;
    (void)context;
    memcpy((void*)&request, &ticket, sizeof request);
    *done = 1;
    return blocks != 0 ? MPI_Wait(&request, MPI_STATUS_IGNORE) : MPI_Test(&request, done, MPI_STATUS_IGNORE);
}

static inline void ewaldine_mpi_destroy_(void* context) {
    int finalized = 0;
    MPI_Finalized(&finalized);
    if (finalized == 0) MPI_Comm_free((MPI_Comm*)context);
    free(context);
}

/* Collective. It works on a copy of the communicator. If that cannot be made, its size is zero. */
static inline ewaldine_messenger ewaldine_mpi_messenger(MPI_Comm comm) {
    ewaldine_messenger messenger = {NULL, 0, 0, 0, 0, ewaldine_mpi_start_, ewaldine_mpi_finish_, ewaldine_mpi_destroy_};
    int ready = 0;
    int level = 0;
    MPI_Initialized(&ready);
    if (ready == 0 || comm == MPI_COMM_NULL) return messenger;
    messenger.context = malloc(sizeof comm);
    if (messenger.context == NULL || MPI_Comm_dup(comm, (MPI_Comm*)messenger.context) != MPI_SUCCESS) {
        free(messenger.context);
        messenger.context = NULL;
        return messenger;
    }
    MPI_Comm_rank(comm, &messenger.rank);
    MPI_Comm_size(comm, &messenger.size);
    MPI_Query_thread(&level);
    messenger.takes_any_thread = level == MPI_THREAD_MULTIPLE ? 1 : 0;
#if defined(MPIX_CUDA_AWARE_SUPPORT) || defined(MPIX_GPU_SUPPORT_CUDA)
    messenger.takes_device_memory = MPIX_Query_cuda_support();
#endif
    return messenger;
}

static inline ewaldine_status ewaldine_ranks_from_mpi(MPI_Comm comm, ewaldine_ranks** ranks) {
    const ewaldine_messenger messenger = ewaldine_mpi_messenger(comm);
    return ewaldine_ranks_create(&messenger, ranks);
}
/* NOLINTEND(modernize-*, bugprone-sizeof-expression) */

#endif
