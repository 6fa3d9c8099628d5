/* cuDNN, which here offers one way to do everything, and needs no workspace for it. */
#include <cudnn.h>
#include <string.h>
#include "handles.h"

size_t cudnnGetVersion(void) { return CUDNN_VERSION; }
size_t cudnnGetCudartVersion(void) { return CUDART_VERSION; }
const char *cudnnGetErrorString(cudnnStatus_t status) { return "CUDNN_STATUS_SUCCESS"; }
cudnnStatus_t CREATES(cudnnCreate, cudnnHandle_t)

struct cudnnTensorStruct { int values; };  /* known only for a recurrent layer's weights */
cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t *x) { *x = calloc(1, sizeof **x); return 0; }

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

/* Callers copy a recurrent network's weights to where cuDNN says, so it lays them out: a block for each layer and
   direction, with the matrices and then the biases. An LSTM's projection has no place. */
struct cudnnRNNStruct { size_t gates, inputs, hidden, directions, layers, bytes; };
typedef cudnnRNNDescriptor_t Rnn;

static size_t block(Rnn rnn) { return rnn->gates * rnn->hidden * (rnn->inputs + 3 * rnn->hidden + 2); }

cudnnStatus_t cudnnCreateRNNDescriptor(Rnn *rnn) { *rnn = calloc(1, sizeof **rnn); return 0; }

cudnnStatus_t cudnnSetRNNDescriptor_v8(Rnn rnn, cudnnRNNAlgo_t algorithm, cudnnRNNMode_t cell, cudnnRNNBiasMode_t bias,
                                       cudnnDirectionMode_t direction, cudnnRNNInputMode_t input, cudnnDataType_t type,
                                       cudnnDataType_t precision, cudnnMathType_t math, int32_t inputs, int32_t hidden,
                                       int32_t projected, int32_t layers, cudnnDropoutDescriptor_t dropout, uint32_t flags) {
    *rnn = (struct cudnnRNNStruct){cell == CUDNN_LSTM ? 4 : cell == CUDNN_GRU ? 3 : 1, inputs, hidden,
                                   direction == CUDNN_BIDIRECTIONAL ? 2 : 1, layers,
                                   type == CUDNN_DATA_DOUBLE ? 8 : type == CUDNN_DATA_FLOAT ? 4 : 2};
    return 0;
}

cudnnStatus_t cudnnGetRNNWeightSpaceSize(cudnnHandle_t handle, Rnn rnn, size_t *size) {
    *size = rnn->layers * rnn->directions * block(rnn) * rnn->bytes;
    return 0;
}

cudnnStatus_t cudnnGetRNNWeightParams(cudnnHandle_t handle, Rnn rnn, int32_t layer, size_t room, const void *weights,
                                      int32_t part, Tensor matrix, void **matrix_at, Tensor bias, void **bias_at) {
    size_t gates = rnn->gates, hidden = rnn->hidden, recurrent = hidden * hidden;
    size_t first = hidden * (layer < rnn->directions ? rnn->inputs : rnn->directions * hidden);
    size_t offset = part < gates ? part * first : gates * first + (part - gates) * recurrent;
    char *start = (char *)weights + layer * block(rnn) * rnn->bytes;
    if (matrix) matrix->values = part < gates ? first : recurrent;
    if (matrix_at) *matrix_at = start + offset * rnn->bytes;
    if (bias) bias->values = hidden;
    if (bias_at) *bias_at = start + (gates * (first + recurrent) + part * hidden) * rnn->bytes;
    return 0;
}

cudnnStatus_t cudnnGetTensorNdDescriptor(Tensor x, int room, cudnnDataType_t *type, int *axes, int sizes[], int strides[]) {
    *type = CUDNN_DATA_FLOAT, *axes = 3;
    for (int axis = 0; axis < 3 && axis < room; axis++) {
        sizes[axis] = axis == 1 ? x->values : 1;
        strides[axis] = axis == 0 ? x->values : 1;
    }
    return 0;
}

cudnnStatus_t cudnnDropoutGetStatesSize(cudnnHandle_t handle, size_t *size) NO_BYTES
cudnnStatus_t cudnnGetRNNTempSpaceSizes(cudnnHandle_t handle, Rnn rnn, cudnnForwardMode_t mode, cudnnRNNDataDescriptor_t x,
                                        size_t *size, size_t *reserve) {
    if (reserve) *reserve = 0;
    NO_BYTES
}
