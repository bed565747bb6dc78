/* A CUDA driver that hands out addresses and runs no kernel, so that Halide's own runtime and its pool can be run. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>

static uint64_t next_address = 0x1000;

int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetAttribute(int *value, int attribute, int device) { *value = 8; return 0; }
int cuDeviceGetName(char *name, int length, int device) { strncpy(name, "Stub", length); return 0; }
int cuCtxCreate_v2(void **context, unsigned flags, int device) { *context = &next_address; return 0; }
int cuModuleLoadDataEx(void **module) { *module = &next_address; return 0; }
int cuMemAlloc_v2(uint64_t *address, size_t size) { *address = next_address; next_address += size; return 0; }

#define SUCCEEDS(name) int name(void) { return 0; }
SUCCEEDS(cuInit) SUCCEEDS(cuDeviceTotalMem_v2) SUCCEEDS(cuProfilerStop) SUCCEEDS(cuPointerGetAttribute)
SUCCEEDS(cuCtxDestroy_v2) SUCCEEDS(cuCtxGetApiVersion) SUCCEEDS(cuCtxGetDevice) SUCCEEDS(cuCtxSynchronize)
SUCCEEDS(cuCtxPushCurrent_v2) SUCCEEDS(cuCtxPopCurrent_v2)
SUCCEEDS(cuModuleLoadData) SUCCEEDS(cuModuleUnload) SUCCEEDS(cuModuleGetFunction) SUCCEEDS(cuLaunchKernel)
SUCCEEDS(cuMemFree_v2) SUCCEEDS(cuMemcpyHtoD_v2) SUCCEEDS(cuMemcpyDtoH_v2) SUCCEEDS(cuMemcpyDtoD_v2)
SUCCEEDS(cuMemcpyHtoDAsync_v2) SUCCEEDS(cuMemcpyDtoHAsync_v2) SUCCEEDS(cuMemcpyDtoDAsync_v2) SUCCEEDS(cuMemcpy3D_v2)
