/* The runtime API. Memory is the host's and copies are real, while kernels do nothing. */
#include <cuda_runtime_api.h>
#include "handles.h"
#include "machine.h"

long hollow_waits, hollow_graph_launches, hollow_lacks_kernels;  /* for tests to read and set */
static cudaStream_t captured;
static __thread int current;
static __thread cudaError_t last_error;

static cudaError_t fail(cudaError_t error) { return last_error = error; }
cudaError_t cudaPeekAtLastError(void) { return last_error; }
cudaError_t cudaGetLastError(void) { cudaError_t error = last_error; last_error = 0; return error; }
const char *cudaGetErrorName(cudaError_t error) { return "cudaErrorHollow"; }

const char *cudaGetErrorString(cudaError_t error) {
    switch (error) {
    case cudaErrorMemoryAllocation: return "out of memory";
    case cudaErrorNoKernelImageForDevice: return "no kernel image is available for execution on the device";
    case cudaErrorStreamCaptureUnsupported: return "operation not permitted when stream is capturing";
    case cudaErrorInvalidDevice: return "invalid device ordinal";
    default: return "unknown error";
    }
}

/* Devices */

cudaError_t cudaDriverGetVersion(int *version) { *version = CUDART_VERSION; return 0; }
cudaError_t cudaRuntimeGetVersion(int *version) { *version = CUDART_VERSION; return 0; }
cudaError_t cudaGetDeviceCount(int *count) { *count = gpu_count(); return 0; }
cudaError_t cudaGetDevice(int *gpu) { *gpu = current; return 0; }
cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr key, int gpu) { *value = attribute(key, gpu); return 0; }
cudaError_t cudaDeviceGetStreamPriorityRange(int *least, int *greatest) { *least = 0; *greatest = -3; return 0; }

cudaError_t cudaSetDevice(int gpu) {
    if (gpu >= gpu_count()) return fail(cudaErrorInvalidDevice);
    current = gpu;
    return 0;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int gpu) {
    *properties = (struct cudaDeviceProp){
        .major = capability(gpu) / 10, .minor = capability(gpu) % 10,
        .totalGlobalMem = MEMORY, .multiProcessorCount = MULTIPROCESSORS, .warpSize = 32,
        .maxThreadsPerBlock = 1024, .maxThreadsPerMultiProcessor = 1024, .maxBlocksPerMultiProcessor = 16,
        .maxThreadsDim = {1024, 1024, 64}, .maxGridSize = {INT_MAX, 65535, 65535},
        .regsPerBlock = 1 << 16, .regsPerMultiprocessor = 1 << 16,
        .sharedMemPerBlock = 48 << 10, .sharedMemPerBlockOptin = 64 << 10, .sharedMemPerMultiprocessor = 64 << 10,
    };
    name_gpu(properties->name, gpu);
    return 0;
}

/* Waiting, which a real GPU also refuses to do for a stream that is being captured */

static int is_captured(cudaStream_t stream) { return stream && stream == captured; }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    hollow_waits++;
    return is_captured(stream) ? fail(cudaErrorStreamCaptureUnsupported) : 0;
}

cudaError_t cudaDeviceSynchronize(void) { return cudaStreamSynchronize(captured); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return cudaStreamSynchronize(NULL); }

/* Memory */

cudaError_t cudaMalloc(void **memory, size_t size) {
    if (size > MEMORY) return fail(cudaErrorMemoryAllocation);
    *memory = allocate(size);
    return 0;
}

cudaError_t cudaMallocHost(void **memory, size_t size) { return cudaMalloc(memory, size); }
cudaError_t cudaHostAlloc(void **memory, size_t size, unsigned flags) { return cudaMalloc(memory, size); }
cudaError_t cudaFree(void *memory) { release(memory); return 0; }
cudaError_t cudaFreeHost(void *memory) { release(memory); return 0; }
cudaError_t cudaMemGetInfo(size_t *available, size_t *total) { *available = *total = MEMORY; return 0; }

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *memory) {
    *attributes = (struct cudaPointerAttributes){.type = cudaMemoryTypeUnregistered};
    return 0;
}

cudaError_t cudaMemcpyAsync(void *target, const void *source, size_t size, enum cudaMemcpyKind kind, cudaStream_t stream) {
    memmove(target, source, size);
    return 0;
}

cudaError_t cudaMemcpy(void *target, const void *source, size_t size, enum cudaMemcpyKind kind) {
    cudaMemcpyAsync(target, source, size, kind, NULL);
    return cudaStreamSynchronize(NULL);
}

/* Kernels */

static cudaError_t launch(void) { return hollow_lacks_kernels ? fail(cudaErrorNoKernelImageForDevice) : 0; }

cudaError_t __cudaLaunchKernel(void) { return launch(); }
cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared, cudaStream_t stream) {
    return launch();
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void *data) { function(data); return 0; }

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *kernel) {
    int version = capability(current);
    *attributes = (struct cudaFuncAttributes){.maxThreadsPerBlock = 1024, .numRegs = 16, .ptxVersion = version, .binaryVersion = version};
    return 0;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *kernel, int threads, size_t shared, unsigned flags) {
    *blocks = 1;
    return 0;
}

/* Streams, events and graphs */

cudaError_t CREATES(cudaStreamCreate, cudaStream_t)
cudaError_t CREATES(cudaStreamCreateWithFlags, cudaStream_t, unsigned flags)
cudaError_t CREATES(cudaStreamCreateWithPriority, cudaStream_t, unsigned flags, int priority)
cudaError_t CREATES(cudaEventCreate, cudaEvent_t)
cudaError_t CREATES(cudaEventCreateWithFlags, cudaEvent_t, unsigned flags)
cudaError_t CREATES(cudaGraphInstantiate, cudaGraphExec_t, cudaGraph_t graph, unsigned long long flags)
cudaError_t CREATES(cudaGraphInstantiateWithFlags, cudaGraphExec_t, cudaGraph_t graph, unsigned long long flags)

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode) { captured = stream; return 0; }
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) { *graph = (cudaGraph_t)stream; captured = NULL; return 0; }
cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *nodes, size_t *count) { *count = 1; return 0; }
cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) { hollow_graph_launches++; return 0; }

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
    *status = is_captured(stream) ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    return 0;
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, enum cudaStreamCaptureStatus *status, unsigned long long *id,
                                     cudaGraph_t *graph, const cudaGraphNode_t **dependencies,
                                     const cudaGraphEdgeData **edges, size_t *count) {
    if (id) *id = (size_t)stream;
    if (graph) *graph = (cudaGraph_t)stream;
    if (count) *count = 0;
    return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function, unsigned version, unsigned long long flags,
                                             enum cudaDriverEntryPointQueryResult *result) {
    extern int cuGetProcAddress_v2(const char *, void **, int, unsigned long long, void *);
    return cuGetProcAddress_v2(name, function, version, flags, result);
}
