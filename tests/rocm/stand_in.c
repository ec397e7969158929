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
static __thread hipError_t last_error;  // HIP 7 keeps it until it is read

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
hipError_t hipGetLastError(void) {
    hipError_t error = last_error;
    last_error = hipSuccess;
    return error;
}
hipError_t hipDeviceSynchronize(void) OK(waits++)

const char *hipGetErrorName(hipError_t error) {
#define NAME(code) if (error == code) return #code;
    NAME(hipErrorInvalidValue) NAME(hipErrorOutOfMemory) NAME(hipErrorInvalidConfiguration) NAME(hipErrorNoDevice)
    NAME(hipErrorInvalidDevice) NAME(hipErrorNoBinaryForGpu) NAME(hipErrorNotFound) NAME(hipErrorLaunchFailure)
    NAME(hipErrorInvalidImage) NAME(hipErrorNotSupported) NAME(hipErrorIllegalState)
    NAME(hipErrorStreamCaptureInvalidated) NAME(hipErrorStreamCaptureUnsupported)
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

// A kernel node's arguments are the number of the launch that was captured, which stand_in_gpu.py has the bytes of.
struct hipGraphNode {
    hipGraph_t graph;
    hipGraphNodeType type;
    hipGraphNode_t after;
    hipKernelNodeParams launch;
    long number;
};
struct ihipGraph {
    size_t count;
    hipGraphNode_t nodes[64];
};
hipStream_t captured_stream;
long launched, nodes_until_failure = -1;
static hipGraph_t captured;
static int is_invalidated;

static hipError_t add_node(hipGraphNode_t *node, hipGraph_t graph, const hipGraphNode_t *after, size_t count,
                           hipGraphNodeType type) {
    if (!nodes_until_failure-- || count > 1 || !count != !after) return last_error = hipErrorInvalidValue;
    *node = graph->nodes[graph->count++] = calloc(1, sizeof **node);
    OK(**node = ((struct hipGraphNode){graph, type, count ? *after : NULL}))
}
hipError_t hipGraphAddChildGraphNode(hipGraphNode_t *node, hipGraph_t graph, const hipGraphNode_t *after, size_t count,
                                     hipGraph_t child) {
    return add_node(node, graph, after, count, hipGraphNodeTypeGraph);
}
hipError_t hipGraphAddKernelNode(hipGraphNode_t *node, hipGraph_t graph, const hipGraphNode_t *after, size_t count,
                                 const hipKernelNodeParams *launch) {
    if (add_node(node, graph, after, count, hipGraphNodeTypeKernel)) return last_error;
    (*node)->launch = *launch;
    (*node)->number = *(long *)launch->kernelParams;
    OK((*node)->launch.kernelParams = (void **)&(*node)->number)
}
hipError_t hipGraphDestroyNode(hipGraphNode_t node) {
    hipGraph_t graph = node->graph;
    size_t kept = 0;
    for (size_t i = 0; i < graph->count; i++)
        if (graph->nodes[i] != node) graph->nodes[kept++] = graph->nodes[i];
    OK(graph->count = kept; node->number = -1)
}
hipError_t hipGraphCreate(hipGraph_t *graph, unsigned flags) OK(*graph = calloc(1, sizeof **graph))
hipError_t hipGraphDestroy(hipGraph_t graph) OK(while (graph->count) hipGraphDestroyNode(graph->nodes[0]); free(graph))
hipError_t hipGraphGetNodes(hipGraph_t graph, hipGraphNode_t *nodes, size_t *count)
    OK(*count = graph->count; if (nodes) memcpy(nodes, graph->nodes, *count * sizeof *nodes))
hipError_t hipGraphNodeGetType(hipGraphNode_t node, hipGraphNodeType *type) OK(*type = node->type)
hipError_t hipGraphKernelNodeGetParams(hipGraphNode_t node, hipKernelNodeParams *launch) OK(*launch = node->launch)
hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode)
    OK(captured_stream = stream; is_invalidated = 0; hipGraphCreate(&captured, 0))
hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t *graph) {
    *graph = captured, captured = NULL;
    return is_invalidated ? hipErrorStreamCaptureInvalidated : hipSuccess;
}
hipError_t hipStreamIsCapturing(hipStream_t stream, hipStreamCaptureStatus *status)
    OK(*status = captured && stream == captured_stream)

// For tests: the number of the launch at a place of a chain of kernel nodes, or -1 if it is no such chain.
long launch_in_chain(hipGraph_t graph, size_t place) {
    hipGraphNode_t node = graph->nodes[place];
    return node->type == hipGraphNodeTypeKernel && node->after == (place ? graph->nodes[place - 1] : NULL)
        ? node->number : -1;
}

hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned flags) OK(*event = malloc(sizeof clock_ms))
hipError_t hipEventDestroy(hipEvent_t event) OK(free(event))
hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) OK(*(double *)event = clock_ms)
hipError_t hipEventQuery(hipEvent_t event) OK()
hipError_t hipEventSynchronize(hipEvent_t event) OK()
hipError_t hipEventElapsedTime(float *ms, hipEvent_t start, hipEvent_t end) OK(*ms = *(double *)end - *(double *)start)

hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
    return hooks.load(current, image, (void **)module);
}
hipError_t hipModuleUnload(hipModule_t module) {
    is_invalidated |= captured != NULL;
    return captured ? hipErrorStreamCaptureUnsupported : hipSuccess;
}
hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
    return hooks.function(module, name, (void **)function);
}
hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned x, unsigned y, unsigned z, unsigned block_x,
                                 unsigned block_y, unsigned block_z, unsigned shared, hipStream_t stream,
                                 void **arguments, void **extra) {
    unsigned sizes[] = {x, y, z, block_x, block_y, block_z, shared};
    hipError_t error = extra ? hipErrorNotSupported : hooks.launch(current, function, sizes, stream, arguments);
    if (error) return error;
    long number = launched++;
    if (!captured || stream != captured_stream) return hipSuccess;
    hipKernelNodeParams launch = {.func = function, .kernelParams = (void **)&number};
    hipGraphNode_t node;
    size_t count = captured->count;
    return hipGraphAddKernelNode(&node, captured, count ? &captured->nodes[count - 1] : NULL, count > 0, &launch);
}
