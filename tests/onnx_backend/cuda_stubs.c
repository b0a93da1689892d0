/* The few CUDA calls that must do something for onnxruntime's provider to load. Device memory is host memory. */
#include <stdlib.h>
#include <string.h>

int cudaGetDeviceCount(int *count) { *count = 1; return 0; }
int cudaGetDevice(int *device) { *device = 0; return 0; }
int cudaMemGetInfo(size_t *free, size_t *total) { *free = *total = 1ul << 34; return 0; }
int cudaMalloc(void **pointer, size_t size) { *pointer = calloc(size + 1, 1); return 0; }
int cudaMallocHost(void **pointer, size_t size) { return cudaMalloc(pointer, size); }
int cudaMemcpy(void *to, const void *from, size_t size) { memmove(to, from, size); return 0; }
int cudaMemcpyAsync(void *to, const void *from, size_t size) { return cudaMemcpy(to, from, size); }
int cudaMemset(void *to, int value, size_t size) { memset(to, value, size); return 0; }
int cudaMemsetAsync(void *to, int value, size_t size) { return cudaMemset(to, value, size); }
int cudaStreamIsCapturing(void *stream, int *status) { *status = 0; return 0; }
int cudaStreamCreateWithFlags(void **stream) { return cudaMalloc(stream, 1); }
const char *cudaGetErrorString(void) { return "stub"; }

/* Every limit is 1024, so that no launch divides by zero. The fields start after a name and some identifiers. */
int cudaGetDeviceProperties(int *properties) {
    memset(properties, 0, 288);
    for (int field = 72; field < 200; field++) properties[field] = 1024;
    properties[82 + 8] = 8, properties[82 + 9] = 0; /* compute capability */
    return 0;
}

int cudaDeviceGetAttribute(int *value) { *value = 1024; return 0; }
int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks) { *blocks = 1; return 0; }
int cudaFuncGetAttributes(int *attributes) { attributes[8] = attributes[9] = 80; return 0; } /* the code's version */
int cudnnCreate(void **handle) { *handle = handle; return 0; }
long cudnnGetVersion(void) { return 91000; }

/* cuDNN needs no work space, and each of its weights is one number at the start of their buffer. */
typedef void *unused;
int cudnnDropoutGetStatesSize(unused a, size_t *size) { *size = 0; return 0; }
int cudnnGetReductionWorkspaceSize(unused a, unused b, unused c, unused d, size_t *size) { *size = 0; return 0; }
int cudnnGetReductionIndicesSize(unused a, unused b, unused c, unused d, size_t *size) { *size = 0; return 0; }
int cudnnGetRNNTempSpaceSizes(unused a, unused b, unused c, unused d, size_t *work, size_t *reserve) {
    *work = *reserve = 0;
    return 0;
}
int cudnnGetRNNWeightParams(unused a, unused b, unused c, unused d, void *buffer, unused e, unused f, void **matrix,
                            unused g, void **bias) {
    *matrix = *bias = buffer;
    return 0;
}
int cudnnGetTensorNdDescriptor(unused a, unused b, unused c, int *rank, int *sizes, int *strides) {
    *rank = 3;
    for (int axis = 0; axis < 3; axis++) sizes[axis] = strides[axis] = 1;
    return 0;
}
