// Stands in for libamdhip64, so that CuPy's real ROCm wheel runs without a GPU. Device memory is host memory.
// What concerns a card or a code object is decided in stand_in_gpu.py, through `hooks`.
#include <hip/hip_runtime_api.h>
#include <stdlib.h>
#include <string.h>

int PyGILState_Ensure(void);
void PyGILState_Release(int);
int PyRun_SimpleString(const char *);

struct {
    int (*count)(void);
    int (*describe)(int device, char *name, char *arch, int *numbers);
    int (*load)(int device, const void *image, void **module);
    int (*function)(void *module, const char *name, void **function);
    int (*launch)(int device, void *function, unsigned *sizes, void *stream, void **arguments);
} hooks;
double clock_ms;  // only launches advance it
long allocations, waits;

static __thread int current;

__attribute__((constructor)) static void attach(void) {
    int state = PyGILState_Ensure();
    if (PyRun_SimpleString("__import__('tests.rocm.stand_in_gpu')")) abort();
    PyGILState_Release(state);
}

#define OK(statement) { statement; return hipSuccess; }

hipError_t hipGetDeviceCount(int *count) { return (*count = hooks.count()) ? hipSuccess : hipErrorNoDevice; }
hipError_t hipGetDevice(int *device) { *device = current; return hooks.count() ? hipSuccess : hipErrorNoDevice; }
hipError_t hipSetDevice(int device) {
    if (device < 0 || device >= hooks.count()) return hipErrorInvalidDevice;
    OK(current = device)
}
hipError_t hipGetDeviceProperties(hipDeviceProp_t *p, int device) {
    int numbers[3];
    memset(p, 0, sizeof *p);
    hipError_t error = hooks.describe(device, p->name, p->gcnArchName, numbers);
    p->multiProcessorCount = numbers[0], p->warpSize = numbers[1], p->sharedMemPerBlock = numbers[2];
    return error;
}
hipError_t hipDriverGetVersion(int *version) OK(*version = 70051831)
hipError_t hipRuntimeGetVersion(int *version) OK(*version = 70051831)
hipError_t hipGetLastError(void) OK()
hipError_t hipDeviceSynchronize(void) OK(waits++)

const char *hipGetErrorName(hipError_t error) {
#define NAME(code) if (error == code) return #code;
    NAME(hipErrorInvalidValue) NAME(hipErrorOutOfMemory) NAME(hipErrorInvalidConfiguration) NAME(hipErrorNoDevice)
    NAME(hipErrorInvalidDevice) NAME(hipErrorNoBinaryForGpu) NAME(hipErrorNotFound) NAME(hipErrorLaunchFailure)
    NAME(hipErrorInvalidImage) NAME(hipErrorNotSupported)
    return "hipErrorUnknown";
}
const char *hipGetErrorString(hipError_t error) { return "reported by the stand-in"; }

hipError_t hipMalloc(void **memory, size_t size) {
    if (posix_memalign(memory, 256, size)) return hipErrorOutOfMemory;
    OK(allocations++)
}
hipError_t hipFree(void *memory) OK(free(memory))
hipError_t hipMemGetInfo(size_t *left, size_t *total) OK(*left = *total = 1ul << 34)
hipError_t hipHostMalloc(void **memory, size_t size, unsigned flags) OK(*memory = malloc(size))
hipError_t hipHostFree(void *memory) OK(free(memory))
hipError_t hipPointerGetAttributes(hipPointerAttribute_t *found, const void *memory) OK(memset(found, 0, sizeof *found))
hipError_t hipMemcpy(void *to, const void *from, size_t size, hipMemcpyKind kind) OK(memcpy(to, from, size))
hipError_t hipMemcpyAsync(void *to, const void *from, size_t size, hipMemcpyKind kind, hipStream_t stream)
    OK(memcpy(to, from, size))
hipError_t hipMemset(void *to, int value, size_t size) OK(memset(to, value, size))
hipError_t hipMemsetAsync(void *to, int value, size_t size, hipStream_t stream) OK(memset(to, value, size))

hipError_t hipStreamCreate(hipStream_t *stream) OK(*stream = malloc(1))
hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned flags) OK(*stream = malloc(1))
hipError_t hipStreamCreateWithPriority(hipStream_t *stream, unsigned flags, int priority) OK(*stream = malloc(1))
hipError_t hipStreamDestroy(hipStream_t stream) OK(free(stream))
hipError_t hipStreamSynchronize(hipStream_t stream) OK(waits++)

// A graph only counts its nodes, which are all child graphs.
hipStream_t captured_stream;
static int capturing;
hipError_t hipGraphCreate(hipGraph_t *graph, unsigned flags) OK(*graph = calloc(1, sizeof(size_t)))
hipError_t hipGraphDestroy(hipGraph_t graph) OK(free(graph))
hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode)
    OK(captured_stream = stream; capturing = 1)
hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t *graph) OK(capturing = 0; hipGraphCreate(graph, 0))
hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus *status)
    OK(*status = capturing && stream == captured_stream)
hipError_t hipGraphGetNodes(hipGraph_t graph, hipGraphNode_t *nodes, size_t *count)
    OK(*count = *(size_t *)graph; if (nodes) *nodes = (hipGraphNode_t)graph)
hipError_t hipGraphNodeGetType(hipGraphNode_t node, hipGraphNodeType *type) OK(*type = hipGraphNodeTypeGraph)
hipError_t hipGraphDestroyNode(hipGraphNode_t node) OK(--*(size_t *)node)
hipError_t hipGraphAddChildGraphNode(hipGraphNode_t *node, hipGraph_t graph, const hipGraphNode_t *after, size_t count,
                                     hipGraph_t child) OK(++*(size_t *)graph; *node = (hipGraphNode_t)graph)

hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned flags) OK(*event = malloc(sizeof clock_ms))
hipError_t hipEventDestroy(hipEvent_t event) OK(free(event))
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) OK(*(double *)event = clock_ms)
hipError_t hipEventQuery(hipEvent_t event) OK()
hipError_t hipEventSynchronize(hipEvent_t event) OK()
hipError_t hipEventElapsedTime(float *ms, hipEvent_t start, hipEvent_t end) OK(*ms = *(double *)end - *(double *)start)

hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
    return hooks.load(current, image, (void **)module);
}
hipError_t hipModuleUnload(hipModule_t module) OK()
hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
    return hooks.function(module, name, (void **)function);
}
hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned x, unsigned y, unsigned z, unsigned block_x,
                                 unsigned block_y, unsigned block_z, unsigned shared, hipStream_t stream,
                                 void **arguments, void **extra) {
    unsigned sizes[] = {x, y, z, block_x, block_y, block_z, shared};
    return extra ? hipErrorNotSupported : hooks.launch(current, function, sizes, stream, arguments);
}
