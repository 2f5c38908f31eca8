/* NCCL, as if every rank held the same data. Each collective is stream-ordered work on its buffers,
 * and a communicator takes device memory of its own, as the real one does. */
#include "runtime.h"

#include <nccl.h>
#include <stdlib.h>

#define COMMUNICATOR_BYTES ((size_t)256 << 20)

struct ncclComm {
    int ranks, rank;
    void *memory;
};

static ncclResult_t result(cudaError_t error) {
    return error ? ncclUnhandledCudaError : ncclSuccess;
}

static size_t bytes_of(size_t count, ncclDataType_t type) {
    switch (type) {
    case ncclInt64:
    case ncclUint64:
    case ncclFloat64: return 8 * count;
    case ncclInt32:
    case ncclUint32:
    case ncclFloat32: return 4 * count;
    case ncclFloat16:
    case ncclBfloat16: return 2 * count;
    default: return count;
    }
}

static ncclResult_t copy(void *target, const void *source, size_t bytes, cudaStream_t stream) {
    return result(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDeviceToDevice, stream));
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    *id = (ncclUniqueId){{0}};
    return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank) {
    (void)id;
    if (!(*comm = malloc(sizeof **comm))) return ncclSystemError;
    **comm = (struct ncclComm){ranks, rank, NULL};
    return result(cudaMalloc(&(*comm)->memory, COMMUNICATOR_BYTES));
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t *config) {
    (void)config;
    return ncclCommInitRank(comm, ranks, id, rank);
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    cudaError_t error = cudaFree(comm->memory);
    free(comm);
    return result(error);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) { return ncclCommDestroy(comm); }
ncclResult_t ncclCommFinalize(ncclComm_t comm) { return comm ? ncclSuccess : ncclInvalidArgument; }
ncclResult_t ncclGroupStart(void) { return ncclSuccess; }
ncclResult_t ncclGroupEnd(void) { return ncclSuccess; }

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *error) {
    *error = comm ? ncclSuccess : ncclInvalidArgument;
    return *error;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *count) {
    *count = comm->ranks;
    return ncclSuccess;
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank) {
    *rank = comm->rank;
    return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void *sent, void *received, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream) {
    (void)operation, (void)comm;
    return copy(received, sent, bytes_of(count, type), stream);
}

ncclResult_t ncclBroadcast(const void *sent, void *received, size_t count, ncclDataType_t type,
                           int root, ncclComm_t comm, cudaStream_t stream) {
    return copy(received, root == comm->rank ? sent : received, bytes_of(count, type), stream);
}

ncclResult_t ncclBcast(void *buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                       cudaStream_t stream) {
    return ncclBroadcast(buffer, buffer, count, type, root, comm, stream);
}

ncclResult_t ncclAllGather(const void *sent, void *received, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
    size_t bytes = bytes_of(count, type);
    ncclResult_t failure = ncclSuccess;
    for (int rank = 0; rank < comm->ranks && !failure; rank++)
        failure = copy((char *)received + (size_t)rank * bytes, sent, bytes, stream);
    return failure;
}

ncclResult_t ncclReduceScatter(const void *sent, void *received, size_t count, ncclDataType_t type,
                               ncclRedOp_t operation, ncclComm_t comm, cudaStream_t stream) {
    (void)operation;
    size_t bytes = bytes_of(count, type);
    return copy(received, (const char *)sent + (size_t)comm->rank * bytes, bytes, stream);
}
