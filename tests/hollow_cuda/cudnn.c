/* cuDNN, which here offers one way to do everything, and needs no workspace for it. */
#include <cudnn.h>
#include <string.h>
#include "handles.h"

size_t cudnnGetVersion(void) { return CUDNN_VERSION; }
size_t cudnnGetCudartVersion(void) { return CUDART_VERSION; }
const char *cudnnGetErrorString(cudnnStatus_t status) { return "CUDNN_STATUS_SUCCESS"; }
cudnnStatus_t CREATES(cudnnCreate, cudnnHandle_t)
cudnnStatus_t CREATES(cudnnCreateTensorDescriptor, cudnnTensorDescriptor_t)

cudnnStatus_t cudnnGetProperty(libraryPropertyType part, int *value) {
    *value = part == MAJOR_VERSION ? CUDNN_MAJOR : part == MINOR_VERSION ? CUDNN_MINOR : CUDNN_PATCHLEVEL;
    return 0;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, cudnnBackendDescriptor_t *descriptor) {
    *descriptor = malloc(1);
    return 0;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t room, int64_t *count, void *values) {
    if (count) *count = name == CUDNN_ATTR_ENGINEHEUR_RESULTS || name == CUDNN_ATTR_ENGINECFG_ENGINE;
    if (values && type == CUDNN_TYPE_INT32) *(int32_t *)values = 0;
    if (values && type == CUDNN_TYPE_INT64) *(int64_t *)values = name == CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT;
    return 0;
}

#define NO_BYTES { *size = 0; return 0; }
typedef cudnnTensorDescriptor_t Tensor;

cudnnStatus_t cudnnGetReductionWorkspaceSize(cudnnHandle_t handle, cudnnReduceTensorDescriptor_t reduction, Tensor x,
                                             Tensor y, size_t *size) NO_BYTES
cudnnStatus_t cudnnGetReductionIndicesSize(cudnnHandle_t handle, cudnnReduceTensorDescriptor_t reduction, Tensor x,
                                           Tensor y, size_t *size) NO_BYTES
cudnnStatus_t cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t fused, Tensor x, Tensor z, Tensor y, Tensor scale,
    cudnnActivationDescriptor_t activation, size_t *size) NO_BYTES
cudnnStatus_t cudnnGetBatchNormalizationBackwardExWorkspaceSize(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t fused, Tensor x, Tensor y, Tensor dy, Tensor dz,
    Tensor dx, Tensor scale, cudnnActivationDescriptor_t activation, size_t *size) NO_BYTES
cudnnStatus_t cudnnGetBatchNormalizationTrainingExReserveSpaceSize(
    cudnnHandle_t handle, cudnnBatchNormMode_t mode, cudnnBatchNormOps_t fused, cudnnActivationDescriptor_t activation,
    Tensor x, size_t *size) NO_BYTES
