/* Stands in for libcuda. It is compiled against NVIDIA's cuda.h, which vouches for names and signatures.

   Nothing that is put on a stream happens until something waits. The GPU's memory starts as NaN, ends
   at a guard page, and cannot be read from the host. A module is the path of a host build of kernels. */
#include <cuda.h>
#include <dlfcn.h>
#include <sys/mman.h>
#include <time.h>

#include <deque>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "emulator.h"

using Work = std::function<const char *()>;
struct CUgraph_st { std::vector<Work> work; };
struct CUstream_st { CUgraph captured; };
struct CUevent_st { double seconds; };
struct CUfunc_st { const EmulatedKernel *kernel; int most_shared = 48 << 10; };

/* Tests set the first four, and read the others. */
extern "C" {
struct { int64_t capability, memory, cards, backwards, launches, graph_launches, allocations, used_bytes, host_bytes, contexts; }
    emulated_gpu = {90, int64_t(1) << 33, 1};
}

namespace {

constexpr size_t PAGE = 4096;
struct Allocation { char *pages; size_t page_bytes, bytes; int device; };
std::map<CUdeviceptr, Allocation> allocations;
std::vector<Work> waiting;
std::string reason;
thread_local std::vector<int> current;

CUresult refuse(CUresult result, const char *why) { return reason = why, result; }
#define IN_A_CONTEXT if (current.empty()) return refuse(CUDA_ERROR_INVALID_CONTEXT, "no context is current")

const Allocation *holding(CUdeviceptr address) {
    auto after = allocations.upper_bound(address);
    if (after == allocations.begin()) return nullptr;
    const auto &[start, allocation] = *--after;
    return address - start < allocation.bytes ? &allocation : nullptr;
}

void protect_all(int protection) {
    for (const auto &[_, each] : allocations) mprotect(each.pages + PAGE, each.page_bytes, protection);
}

CUresult do_waiting() {
    const char *problem = nullptr;
    protect_all(PROT_READ | PROT_WRITE);
    for (const Work &work : waiting) problem = problem ? problem : work();
    protect_all(PROT_NONE);
    waiting.clear();
    return problem ? refuse(CUDA_ERROR_LAUNCH_FAILED, problem) : CUDA_SUCCESS;
}

}  // namespace

CUresult emulated_enqueue(CUstream stream, Work work) {
    IN_A_CONTEXT;
    (stream && stream->captured ? stream->captured->work : waiting).push_back(work);
    return CUDA_SUCCESS;
}

CUresult cuInit(unsigned) { return emulated_gpu.cards ? CUDA_SUCCESS : refuse(CUDA_ERROR_NO_DEVICE, "no CUDA-capable device is detected"); }
CUresult cuGetErrorString(CUresult, const char **text) { return *text = reason.c_str(), CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *device, int number) { return *device = number, CUDA_SUCCESS; }
CUresult cuDeviceGetName(char *name, int length, CUdevice) { return strncpy(name, "an emulated GPU", length), CUDA_SUCCESS; }

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice) {
    const std::map<CUdevice_attribute, int> known = {
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, emulated_gpu.capability / 10},
        {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, emulated_gpu.capability % 10},
        {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 1},
        {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 0}, /* Spare shared memory would hide an overrun. */
        {CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 1000000},
        {CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 1000000},
        {CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 64},
    };
    return known.count(attribute) ? (*value = known.at(attribute), CUDA_SUCCESS) : refuse(CUDA_ERROR_INVALID_VALUE, "an unknown attribute");
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    return emulated_gpu.contexts++, *context = (CUcontext)intptr_t(device + 1), CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return emulated_gpu.contexts--, CUDA_SUCCESS; }
CUresult cuCtxPushCurrent(CUcontext context) { return current.push_back(intptr_t(context) - 1), CUDA_SUCCESS; }
CUresult cuCtxPopCurrent(CUcontext *) { IN_A_CONTEXT; return current.pop_back(), CUDA_SUCCESS; }
CUresult cuCtxGetDevice(CUdevice *device) { IN_A_CONTEXT; return *device = current.back(), CUDA_SUCCESS; }

CUresult cuCtxSynchronize() { IN_A_CONTEXT; return do_waiting(); }

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    IN_A_CONTEXT;
    if (!bytes) return refuse(CUDA_ERROR_INVALID_VALUE, "an allocation of no bytes");
    if (bytes > size_t(emulated_gpu.memory - emulated_gpu.used_bytes)) return refuse(CUDA_ERROR_OUT_OF_MEMORY, "out of memory");
    const size_t whole = (bytes + 15) / 16 * 16, page_bytes = (whole + PAGE - 1) / PAGE * PAGE;
    char *const pages = (char *)mmap(0, page_bytes + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    *address = (CUdeviceptr)(pages + PAGE + page_bytes - whole);
    allocations[*address] = {pages, page_bytes, bytes, current.back()};
    emulated_gpu.allocations++, emulated_gpu.used_bytes += bytes;
    waiting.push_back([=] { return memset(pages + PAGE, 0xff, page_bytes), nullptr; });
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
    IN_A_CONTEXT;
    if (!allocations.count(address)) abort();
    const CUresult result = do_waiting();
    const Allocation freed = allocations.extract(address).mapped();
    emulated_gpu.used_bytes -= freed.bytes;
    munmap(freed.pages, freed.page_bytes + 2 * PAGE);
    return result;
}

CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **answers, CUdeviceptr address) {
    const Allocation *const found = holding(address);
    for (unsigned at = 0; at < count; at++) {
        if (attributes[at] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) *(int *)answers[at] = found ? CU_MEMORYTYPE_DEVICE : 0;
        else if (attributes[at] == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) *(int *)answers[at] = found ? found->device : -2;
        else abort();
    }
    return CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    for (const CUdeviceptr address : {to, from})
        if (holding(address) != holding(address + bytes - 1)) return refuse(CUDA_ERROR_INVALID_VALUE, "a copy passes the end of an allocation");
    if (!holding(to) || !holding(from)) {
        if (stream && stream->captured) return refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the host's memory in a graph");
        emulated_gpu.host_bytes += bytes;
    }
    return emulated_enqueue(stream, [=] { return memmove((void *)to, (void *)from, bytes), nullptr; });
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) {
    const CUresult result = bytes ? cuMemcpyAsync(to, (CUdeviceptr)from, bytes, nullptr) : CUDA_SUCCESS;
    return result ? result : cuCtxSynchronize();
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) {
    const CUresult result = bytes ? cuMemcpyAsync((CUdeviceptr)to, from, bytes, nullptr) : CUDA_SUCCESS;
    return result ? result : do_waiting();
}

CUresult cuMemAllocHost(void **memory, size_t bytes) { IN_A_CONTEXT; return *memory = memset(malloc(bytes), 0xff, bytes), CUDA_SUCCESS; }
CUresult cuMemFreeHost(void *memory) { IN_A_CONTEXT; return free(memory), CUDA_SUCCESS; }

CUresult cuStreamCreate(CUstream *stream, unsigned) { IN_A_CONTEXT; return *stream = new CUstream_st{}, CUDA_SUCCESS; }
CUresult cuStreamDestroy(CUstream stream) { return delete stream, CUDA_SUCCESS; }
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode) { return stream->captured = new CUgraph_st, CUDA_SUCCESS; }
CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) { return *graph = stream->captured, stream->captured = nullptr, CUDA_SUCCESS; }

CUresult cuStreamSynchronize(CUstream stream) {
    IN_A_CONTEXT;
    return stream && stream->captured ? refuse(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a wait during a capture") : do_waiting();
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *ready, CUgraph graph, unsigned long long) {
    return *ready = (CUgraphExec) new CUgraph_st(*graph), CUDA_SUCCESS;
}
CUresult cuGraphDestroy(CUgraph graph) { return delete graph, CUDA_SUCCESS; }
CUresult cuGraphExecDestroy(CUgraphExec ready) { return delete (CUgraph)ready, CUDA_SUCCESS; }

CUresult cuGraphLaunch(CUgraphExec ready, CUstream stream) {
    IN_A_CONTEXT;
    emulated_gpu.graph_launches++;
    for (const Work &work : ((CUgraph)ready)->work) emulated_enqueue(stream, work);
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned) { IN_A_CONTEXT; return *event = new CUevent_st{}, CUDA_SUCCESS; }
CUresult cuEventDestroy(CUevent event) { return delete event, CUDA_SUCCESS; }
CUresult cuEventElapsedTime(float *milliseconds, CUevent a, CUevent b) { return *milliseconds = 1e3 * (b->seconds - a->seconds), CUDA_SUCCESS; }

CUresult cuEventRecord(CUevent event, CUstream stream) {
    return emulated_enqueue(stream, [=] {
        timespec now;
        clock_gettime(CLOCK_MONOTONIC, &now);
        return event->seconds = now.tv_sec + now.tv_nsec / 1e9, nullptr;
    });
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    IN_A_CONTEXT;
    return (*module = (CUmodule)dlopen((const char *)image, RTLD_NOW)) ? CUDA_SUCCESS : refuse(CUDA_ERROR_INVALID_IMAGE, dlerror());
}
CUresult cuModuleUnload(CUmodule module) { return dlclose(module), CUDA_SUCCESS; }

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    *function = new CUfunc_st{(const EmulatedKernel *)dlsym(module, ("emulated_" + std::string(name)).c_str())};
    return (*function)->kernel ? CUDA_SUCCESS : refuse(CUDA_ERROR_NOT_FOUND, "named symbol not found");
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int bytes) {
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES || bytes > (emulated_gpu.capability == 90 ? 227 : 99) << 10)
        return refuse(CUDA_ERROR_INVALID_VALUE, "too much shared memory");
    return function->most_shared = bytes, CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *start, const cuuint64_t *sizes,
                                const cuuint64_t *pitch, const cuuint32_t *box, const cuuint32_t *, CUtensorMapInterleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill) {
    static std::deque<EmulatedMatrix> made;
    const uint64_t bytes = type == CU_TENSOR_MAP_DATA_TYPE_UINT16 ? 2 : 4;
    const bool has_lines = rank == 2 && swizzle == CU_TENSOR_MAP_SWIZZLE_128B && box[0] * bytes == 128 && box[1] <= 256;
    if (!has_lines || !sizes[0] || !sizes[1] || (uintptr_t(start) | *pitch) % 16 || *pitch < sizes[0] * bytes)
        return refuse(CUDA_ERROR_INVALID_VALUE, "a matrix that the copy engine does not take");
    made.push_back({(const char *)start, sizes[0], sizes[1], *pitch, bytes, box[1]});
    return *(EmulatedMatrix **)map = &made.back(), CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *launching, CUfunction function, void **parameters, void **) {
    const EmulatedKernel &kernel = *function->kernel;
    const unsigned blocks = launching->gridDimX, threads = launching->blockDimX, shared = launching->sharedMemBytes;
    const CUstream stream = launching->hStream;
    for (const CUlaunchAttribute *each = launching->attrs; each < launching->attrs + launching->numAttrs; each++)
        if (each->id != CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION || each->value.programmaticStreamSerializationAllowed != 1 || emulated_gpu.capability < 90)
            return refuse(CUDA_ERROR_INVALID_VALUE, "an attribute that this GPU does not have");
    const unsigned others = launching->gridDimY * launching->gridDimZ * launching->blockDimY * launching->blockDimZ;
    const bool has_shape = blocks && blocks < 1u << 31 && others == 1 && threads % 32 == 0;
    if (!has_shape || int(threads) > std::min(kernel.most_threads, 1024) || int(shared) > function->most_shared || kernel.parameter_count > 512)
        return refuse(CUDA_ERROR_INVALID_VALUE, "a launch beyond the GPU's limits");
    std::vector<uint64_t> words;
    for (int at = 0; at < kernel.parameter_count; at++) words.push_back(*(uint64_t *)parameters[at]);
    emulated_gpu.launches += !stream->captured;
    return emulated_enqueue(stream, [=, &kernel] { return emulated_launch(kernel, words.data(), blocks, threads, shared, emulated_gpu.backwards); });
}
