/* cuDNN's graph API, as TensorFlow's own convolutions use it: each graph has one engine, with no
 * knobs and no notes, whose workspace is modelled as a constant. */
#include <cudnn.h>
#include <stdbool.h>
#include <stdlib.h>

enum { WORKSPACE_BYTES = 4 << 20 };

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t *descriptor) {
    (void)type;
    *descriptor = malloc(1);
    return *descriptor ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_INTERNAL_ERROR;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
    free(descriptor);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t wanted,
                                       int64_t *count, void *values) {
    (void)descriptor;
    bool one = type == CUDNN_TYPE_INT64 || name == CUDNN_ATTR_ENGINEHEUR_RESULTS ||
               name == CUDNN_ATTR_ENGINECFG_ENGINE ||
               name == CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG;
    if (count) *count = one;
    if (type == CUDNN_TYPE_INT64 && wanted && values)
        *(int64_t *)values = name == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE
                                 ? WORKSPACE_BYTES
                                 : name == CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT;
    return CUDNN_STATUS_SUCCESS;
}
