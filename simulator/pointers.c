/* What the driver says about an address or a handle. */
#include "sim.h"

static int ordinal_of(const physical *physical) {
    return physical->device == SIMGPU_HOST ? 0 : physical->device;
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr address) {
    CALL;
    const view *view = view_at(address);
    DEMAND(view);
    const physical *physical = view->physical;
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT: /* mapped memory belongs to none */
        *(CUcontext *)data =
            view->plain ? view->context ?: primary_context(physical->device) : NULL;
        break;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(CUmemorytype *)data =
            physical->device == SIMGPU_HOST ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
        break;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: *(CUdeviceptr *)data = address; break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: *(int *)data = ordinal_of(physical); break;
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        *(int *)data = view->context != NULL;
        break;
    default: return CUDA_ERROR_NOT_SUPPORTED;
    }
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **data,
                                CUdeviceptr address) {
    for (unsigned i = 0; i < count; i++)
        CHECK(cuPointerGetAttribute(data[i], attributes[i], address));
    return CUDA_SUCCESS;
}

/* For mapped memory this is one mapping, however far the caller's block goes on. */
CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *size, CUdeviceptr address) {
    CALL;
    const view *view = view_at(address);
    if (!view) return CUDA_ERROR_NOT_FOUND;
    if (base) *base = view->at.address;
    if (size) *size = view->at.size;
    return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *memory,
                                                CUmemGenericAllocationHandle handle) {
    CALL;
    const physical *physical = physical_of(handle);
    DEMAND(physical);
    *memory = (CUmemAllocationProp){
        .type = CU_MEM_ALLOCATION_TYPE_PINNED,
        .requestedHandleTypes = physical->exportable ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
                                                     : CU_MEM_HANDLE_TYPE_NONE,
        .location = {physical->device == SIMGPU_HOST ? CU_MEM_LOCATION_TYPE_HOST_NUMA
                                                     : CU_MEM_LOCATION_TYPE_DEVICE,
                     ordinal_of(physical)},
        .allocFlags.gpuDirectRDMACapable = physical->rdma_capable};
    return CUDA_SUCCESS;
}
