/* The driver API, which dgdeploy calls itself, and PyTorch for kernels that it compiles as it runs. */
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>
#include "handles.h"
#include "machine.h"

CUresult cuDriverGetVersion(int *version) { *version = CUDA_VERSION; return 0; }
CUresult cuDeviceGetCount(int *count) { *count = gpu_count(); return 0; }
CUresult cuDeviceGet(CUdevice *gpu, int index) { *gpu = index; return 0; }
CUresult cuDeviceGetName(char *name, int length, CUdevice gpu) { name_gpu(name, gpu); return 0; }
CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute key, CUdevice gpu) { *value = attribute(key, gpu); return 0; }
CUresult cuDeviceTotalMem(size_t *size, CUdevice gpu) { *size = MEMORY; return 0; }
CUresult cuMemGetInfo(size_t *available, size_t *total) { *available = *total = MEMORY; return 0; }
CUresult cuGetErrorName(CUresult error, const char **text) { *text = "CUDA_ERROR_HOLLOW"; return 0; }
CUresult cuGetErrorString(CUresult error, const char **text) { return cuGetErrorName(error, text); }

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice gpu) { *context = (CUcontext)(gpu + 1L); return 0; }
CUresult cuDevicePrimaryCtxGetState(CUdevice gpu, unsigned *flags, int *active) { *flags = 0; *active = 1; return 0; }
CUresult cuCtxGetCurrent(CUcontext *context) { return cuDevicePrimaryCtxRetain(context, 0); }

CUresult cuMemAlloc(CUdeviceptr *memory, size_t size) { *memory = (CUdeviceptr)allocate(size); return 0; }
CUresult cuMemHostAlloc(void **memory, size_t size, unsigned flags) { *memory = allocate(size); return 0; }
CUresult cuMemFree(CUdeviceptr memory) { release((void *)memory); return 0; }
CUresult cuMemFreeHost(void *memory) { release(memory); return 0; }

CUresult CREATES(cuStreamCreate, CUstream, unsigned flags)
CUresult CREATES(cuModuleLoadData, CUmodule, const void *image)
CUresult CREATES(cuModuleGetFunction, CUfunction, CUmodule module, const char *name)

/* A private interface. NVIDIA's closed libraries, such as TensorRT, need it, and so find no usable GPU here. */
CUresult cuGetExportTable(const void **table, const CUuuid *id) { return CUDA_ERROR_NOT_SUPPORTED; }

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
                          CUdriverProcAddressQueryResult *result) {
    void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
    char second[128];
    snprintf(second, sizeof second, "%s_v2", name);
    *function = dlsym(driver, second) ?: dlsym(driver, name);
    if (result) *result = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return 0;
}
