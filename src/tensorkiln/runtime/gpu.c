/* The host's side of a GPU. The driver is found when a context is made, so the library needs no toolkit.

   Steps do not launch kernels. They add commands to a list, which goes to the GPU when the host needs
   a result. A list that comes for the second time is captured as a CUDA graph, and from then on it is
   one launch. That serves symbolic sizes, branches and loops alike.

   The first failure sticks until the call ends, and turns all later commands into nothing. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

typedef unsigned long long tk_address;

/* CUlaunchAttribute and CUlaunchConfig. */
typedef struct { int name, padding, value, rest[15]; } tk_attribute;
typedef struct {
    unsigned blocks[3], threads[3], shared_bytes;
    void *stream;
    const tk_attribute *attributes;
    unsigned attribute_count;
} tk_launching;

#define TK_DRIVER(F)                                                                                      \
    F(cuInit, , unsigned)                                                                                 \
    F(cuGetErrorString, , int, const char **)                                                             \
    F(cuDeviceGet, , int *, int)                                                                          \
    F(cuDeviceGetAttribute, , int *, int, int)                                                            \
    F(cuDevicePrimaryCtxRetain, , void **, int)                                                           \
    F(cuDevicePrimaryCtxRelease, _v2, int)                                                                \
    F(cuCtxGetDevice, , int *)                                                                            \
    F(cuCtxPushCurrent, _v2, void *)                                                                      \
    F(cuCtxPopCurrent, _v2, void **)                                                                      \
    F(cuModuleLoadData, , void **, const void *)                                                          \
    F(cuModuleUnload, , void *)                                                                           \
    F(cuModuleGetFunction, , void **, void *, const char *)                                               \
    F(cuFuncSetAttribute, , void *, int, int)                                                             \
    F(cuMemAlloc, _v2, tk_address *, size_t)                                                              \
    F(cuMemFree, _v2, tk_address)                                                                         \
    F(cuMemAllocHost, _v2, void **, size_t)                                                               \
    F(cuMemFreeHost, , void *)                                                                            \
    F(cuMemcpyAsync, , tk_address, tk_address, size_t, void *)                                            \
    F(cuPointerGetAttributes, , unsigned, int *, void **, tk_address)                                     \
    F(cuStreamCreate, , void **, unsigned)                                                                \
    F(cuStreamDestroy, _v2, void *)                                                                       \
    F(cuStreamSynchronize, , void *)                                                                      \
    F(cuStreamBeginCapture, _v2, void *, int)                                                             \
    F(cuStreamEndCapture, , void *, void **)                                                              \
    F(cuGraphInstantiateWithFlags, , void **, void *, unsigned long long)                                 \
    F(cuGraphDestroy, , void *)                                                                           \
    F(cuGraphExecDestroy, , void *)                                                                       \
    F(cuGraphLaunch, , void *, void *)                                                                    \
    F(cuEventCreate, , void **, unsigned)                                                                 \
    F(cuEventDestroy, _v2, void *)                                                                        \
    F(cuEventRecord, , void *, void *)                                                                    \
    F(cuEventElapsedTime, _v2, float *, void *, void *)                                                   \
    F(cuTensorMapEncodeTiled, , void *, int, unsigned, void *, const uint64_t *, const uint64_t *,        \
      const unsigned *, const unsigned *, int, int, int, int)                                             \
    F(cuLaunchKernelEx, , const tk_launching *, void *, void **, void **)

/* The driver's numbers, under the names that cuda.h has for them. */
enum {
    TK_CUDA_ERROR_OUT_OF_MEMORY = 2,
    TK_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16,
    TK_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75,
    TK_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76,
    TK_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR = 81,
    TK_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8,
    TK_CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2,
    TK_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9,
    TK_CU_MEMORYTYPE_DEVICE = 2,
    TK_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6,
    TK_CU_TENSOR_MAP_DATA_TYPE_UINT16 = 1,
    TK_CU_TENSOR_MAP_DATA_TYPE_UINT32 = 2,
    TK_CU_TENSOR_MAP_SWIZZLE_128B = 3,
    TK_CU_TENSOR_MAP_L2_PROMOTION_L2_128B = 2,
    TK_CU_STREAM_NON_BLOCKING = 1,
    TK_CU_STREAM_CAPTURE_MODE_RELAXED = 2
};

enum { TK_GRAPHS = 32, TK_SPARES = 64, TK_LONGEST_LIST = 1 << 16, TK_STEPPED = 1 << 30, TK_TILE_BYTES = 8 << 10 };
#define TK_ALIGNED(bytes) (((bytes) + 255) / 256 * 256)
#define TK_AT(pointer) ((tk_address)(uintptr_t)(pointer))

/* A command is its kind, its length, two words that depend on its kind, and its arguments. */
enum { TK_LAUNCH, TK_COPY, TK_CALL_EXTERNAL };
enum { TK_HEAD = 4 };
typedef struct { uint64_t *words; size_t length, capacity; } tk_list;
typedef struct { tk_list list; void *graph; uint64_t used_at; } tk_known;
typedef int tk_external(tk_model *model, void *const *buffers, const int64_t *sizes, char *scratch, void *stream);

/* What a tensor map is made from. The arguments of a launch end with one of these for each of its maps. */
typedef struct { uint64_t address, depth, rows, pitch_bytes, element_bytes, box_rows; } tk_matrix;
enum { TK_MATRIX_WORDS = sizeof(tk_matrix) / 8, TK_MOST_MAPS = 2, TK_MAP_BYTES = 128, TK_LINE_BYTES = 128 };

typedef struct {
    void *const *buffers;
    const int64_t *sizes;
    char *scratch;
    int first_fault, buffer_count, size_count;
} tk_call;

typedef struct tk_gpu {
#define TK_POINTER(name, version, ...) int (*name)(__VA_ARGS__);
    TK_DRIVER(TK_POINTER)
    void *context, *module, *stream, *capturing, *events[2], *functions[TK_FUNCTION_COUNT + 1];
    int device, multiprocessors, shared_bytes, status, is_timed;
    const char *error;
    uint32_t fault;
    void *fault_word; /* In the host's memory, where kernels can write it. */
    char *workspace;
    int64_t workspace_bytes;
    tk_block spares[TK_SPARES];
    tk_list waiting;
    tk_known known[TK_GRAPHS];
    uint64_t clock;
    double seconds;
} tk_gpu;

static int tk_stick(tk_model *model, int status, const char *error) {
    if (!model->gpu->status) model->gpu->status = status, model->gpu->error = model->error = error;
    return model->gpu->status;
}

/* Takes what the driver answered. */
static int tk_check(tk_model *model, int result, const char *doing) {
    const char *reason = "an unknown error";
    if (!result || model->gpu->status) return model->gpu->status;
    if (result == TK_CUDA_ERROR_OUT_OF_MEMORY)
        return tk_stick(model, TK_STATUS(NO_MEMORY), "there is not enough memory on the GPU. Use smaller sizes, or free some");
    model->gpu->cuGetErrorString(result, &reason);
    snprintf(model->gpu_error, sizeof model->gpu_error, "CUDA failed to %s: %s. Check the GPU and its driver with nvidia-smi",
             doing, reason ? reason : "an unknown error");
    return tk_stick(model, TK_STATUS(BAD_GPU), model->gpu_error);
}

#define TK_CUDA(call, doing) (gpu->status ? gpu->status : tk_check(model, gpu->call, doing))

static int tk_report(tk_model *model, uint32_t fault) {
    model->gpu->fault = fault;
    return tk_stick(model, TK_STATUS(BAD_DATA), fault > TK_STEPPED ? NULL : tk_problems[fault - 1]);
}

/* Blocks that start early would pile up on the multiprocessors that are idle just then. So those that
   work on tiles ask for enough shared memory that none has room for more than its share of them. */
static int tk_shared_bytes(const tk_gpu *gpu, uint32_t function, uint64_t blocks) {
    const int needed = tk_functions[function].shared_bytes;
    const int spreading = gpu->shared_bytes / (int)((blocks - 1) / (uint64_t)gpu->multiprocessors + 2);
    return TK_CAPABILITY >= 90 && needed >= TK_TILE_BYTES && spreading > needed ? spreading : needed;
}

static void tk_make_map(tk_model *model, void *map, const uint64_t *words) {
    tk_gpu *const gpu = model->gpu;
    tk_matrix matrix;
    memcpy(&matrix, words, sizeof matrix);
    const int type = matrix.element_bytes == 2 ? TK_CU_TENSOR_MAP_DATA_TYPE_UINT16 : TK_CU_TENSOR_MAP_DATA_TYPE_UINT32;
    const uint64_t sizes[] = {matrix.depth, matrix.rows};
    const unsigned box[] = {TK_LINE_BYTES / (unsigned)matrix.element_bytes, (unsigned)matrix.box_rows}, steps[] = {1, 1};
    if (matrix.rows > INT32_MAX || matrix.depth > INT32_MAX) tk_stick(model, TK_STATUS(BAD_INPUT), "the sizes are too large for a GPU");
    TK_CUDA(cuTensorMapEncodeTiled(map, type, 2, (void *)(uintptr_t)matrix.address, sizes, &matrix.pitch_bytes, box, steps, 0,
                                   TK_CU_TENSOR_MAP_SWIZZLE_128B, TK_CU_TENSOR_MAP_L2_PROMOTION_L2_128B, 0), "describe a matrix");
}

/* From Hopper on, one of our kernels may start while another ends. See tk_await_earlier_kernels. */
static void tk_issue_launch(tk_model *model, uint64_t *command, void *stream, int follows_a_launch) {
    tk_gpu *const gpu = model->gpu;
    const uint32_t number = (uint32_t)command[2], threads = (uint32_t)(command[2] >> 32);
    const int maps = tk_functions[number].map_count, words = (int)command[1] - TK_HEAD - maps * TK_MATRIX_WORDS;
    const tk_attribute early = {TK_CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 0, 1, {0}};
    const tk_launching launching = {{(unsigned)command[3], 1, 1}, {threads, 1, 1}, (unsigned)tk_shared_bytes(gpu, number, command[3]),
                                    stream, &early, follows_a_launch && TK_CAPABILITY >= 90};
    __attribute__((aligned(TK_MAP_BYTES))) char made[TK_MOST_MAPS][TK_MAP_BYTES];
    void *parameters[words + maps];
    for (int at = 0; at < words; at++) parameters[at] = command + TK_HEAD + at;
    for (int at = 0; at < maps; at++)
        tk_make_map(model, parameters[words + at] = made[at], command + TK_HEAD + words + at * TK_MATRIX_WORDS);
    TK_CUDA(cuLaunchKernelEx(&launching, gpu->functions[number], parameters, NULL), "launch a kernel");
}

static void tk_issue_one(tk_model *model, uint64_t *command, void *stream, int follows_a_launch) {
    tk_gpu *const gpu = model->gpu;
    uint64_t *const arguments = command + TK_HEAD;
    const size_t count = (size_t)command[1] - TK_HEAD;
    if (command[0] == TK_COPY) {
        TK_CUDA(cuMemcpyAsync(command[2], command[3], (size_t)arguments[0], stream), "copy a tensor");
    } else if (command[0] == TK_LAUNCH) {
        tk_issue_launch(model, command, stream, follows_a_launch);
    } else {
        void *buffers[count];
        for (size_t at = 0; at < count; at++) buffers[at] = (void *)(uintptr_t)arguments[at];
        if (((tk_external *)(uintptr_t)command[2])(model, buffers, (int64_t *)arguments + command[3], buffers[count - 3], stream))
            tk_report(model, (uint32_t)arguments[count - 1] + 1);
    }
}

static void tk_issue(tk_model *model, const tk_list *list, void *stream) {
    for (size_t at = 0, before = 0; at < list->length && !model->gpu->status; before = at, at += (size_t)list->words[at + 1])
        tk_issue_one(model, list->words + at, stream, at && list->words[before] == TK_LAUNCH);
}

/* On a stream of its own, so that other threads may go on using the default stream. */
static void tk_capture(tk_model *model, tk_known *known) {
    tk_gpu *const gpu = model->gpu;
    void *graph = NULL;
    if (TK_CUDA(cuStreamBeginCapture(gpu->capturing, TK_CU_STREAM_CAPTURE_MODE_RELAXED), "capture a graph")) return;
    tk_issue(model, &known->list, gpu->capturing);
    tk_check(model, gpu->cuStreamEndCapture(gpu->capturing, &graph), "capture a graph");
    if (TK_CUDA(cuGraphInstantiateWithFlags(&known->graph, graph, 0), "prepare a graph")) known->graph = NULL;
    if (graph) gpu->cuGraphDestroy(graph);
}

/* A new list takes the place of the one that was used longest ago. */
static void tk_run_waiting(tk_model *model) {
    tk_gpu *const gpu = model->gpu;
    const tk_list list = gpu->waiting;
    tk_known *oldest = gpu->known;
    for (tk_known *known = gpu->known; known < gpu->known + TK_GRAPHS; known++) {
        if (known->list.length == list.length && !memcmp(known->list.words, list.words, list.length * sizeof *list.words)) {
            known->used_at = ++gpu->clock;
            if (!known->graph) tk_capture(model, known);
            if (gpu->is_timed) TK_CUDA(cuEventRecord(gpu->events[0], gpu->stream), "measure time");
            TK_CUDA(cuGraphLaunch(known->graph, gpu->stream), "launch a graph");
            return;
        }
        if (known->used_at < oldest->used_at) oldest = known;
    }
    if (oldest->graph) gpu->cuGraphExecDestroy(oldest->graph);
    gpu->waiting = oldest->list;
    oldest->list = list, oldest->graph = NULL, oldest->used_at = ++gpu->clock;
    if (gpu->is_timed) TK_CUDA(cuEventRecord(gpu->events[0], gpu->stream), "measure time");
    tk_issue(model, &list, gpu->stream);
}

static int tk_flush(tk_model *model) {
    tk_gpu *const gpu = model->gpu;
    float milliseconds = 0;
    if (gpu->status || !gpu->waiting.length) return gpu->status;
    tk_run_waiting(model);
    gpu->waiting.length = 0;
    if (gpu->is_timed) {
        TK_CUDA(cuEventRecord(gpu->events[1], gpu->stream), "measure time");
        TK_CUDA(cuStreamSynchronize(gpu->stream), "run the kernels");
        TK_CUDA(cuEventElapsedTime(&milliseconds, gpu->events[0], gpu->events[1]), "measure time");
        gpu->seconds += milliseconds / 1e3;
    }
    return gpu->status;
}

/* Until the GPU has done all that was asked. A fault of a kernel's shows here, and is cleared. */
static int tk_wait(tk_model *model) {
    tk_gpu *const gpu = model->gpu;
    volatile uint32_t *const word = gpu->fault_word;
    uint32_t fault;
    tk_flush(model);
    tk_check(model, gpu->cuStreamSynchronize(gpu->stream), "run the kernels");
    if (!word || !(fault = *word)) return gpu->status;
    *word = 0;
    return tk_report(model, fault);
}

/* Room for a command with this many arguments, or null after a failure. */
static uint64_t *tk_command(tk_model *model, int kind, uint64_t first, uint64_t second, int count) {
    tk_list *const list = &model->gpu->waiting;
    const size_t length = TK_HEAD + (size_t)count;
    uint64_t *command;
    if (list->length > TK_LONGEST_LIST) tk_wait(model);
    if (model->gpu->status) return NULL;
    if (list->length + length > list->capacity) {
        if (!(command = realloc(list->words, 2 * (list->length + length) * sizeof *command)))
            return tk_stick(model, TK_STATUS(NO_MEMORY), "there is not enough memory"), NULL;
        list->words = command, list->capacity = 2 * (list->length + length);
    }
    command = list->words + list->length, list->length += length;
    command[0] = (uint64_t)kind, command[1] = length, command[2] = first, command[3] = second;
    return command + TK_HEAD;
}

/* Gives the `more` words that follow the call's own, or null after a failure. */
static uint64_t *tk_command_for(tk_model *model, const tk_call *call, int kind, uint64_t first, uint64_t second, int more) {
    uint64_t *word = tk_command(model, kind, first, second, call->buffer_count + call->size_count + 3 + more);
    if (!word) return NULL;
    for (int at = 0; at < call->buffer_count; at++) *word++ = TK_AT(call->buffers[at]);
    for (int at = 0; at < call->size_count; at++) *word++ = (uint64_t)call->sizes[at];
    word[0] = TK_AT(call->scratch), word[1] = TK_AT(model->gpu->fault_word), word[2] = (uint64_t)call->first_fault;
    return word + 3;
}

static void tk_launch(tk_model *model, const tk_call *call, int function, int64_t blocks, int threads, const tk_matrix *matrices) {
    const int more = tk_functions[function].map_count * TK_MATRIX_WORDS;
    uint64_t *rest = NULL;
    if (blocks > INT32_MAX) tk_stick(model, TK_STATUS(BAD_INPUT), "the sizes are too large for a GPU");
    if (blocks > 0) rest = tk_command_for(model, call, TK_LAUNCH, (uint64_t)threads << 32 | (uint32_t)function, (uint64_t)blocks, more);
    if (rest && matrices) memcpy(rest, matrices, (size_t)more * sizeof *rest);
}

static int tk_call_external(tk_model *model, const tk_call *call, tk_external *function) {
    tk_command_for(model, call, TK_CALL_EXTERNAL, (uintptr_t)function, (uint64_t)call->buffer_count, 0);
    return model->gpu->status;
}

static int tk_copy(tk_model *model, void *to, const void *from, int64_t bytes) {
    uint64_t *const argument = bytes > 0 ? tk_command(model, TK_COPY, TK_AT(to), TK_AT(from), 1) : NULL;
    if (argument) *argument = (uint64_t)bytes;
    return model->gpu->status;
}

static int tk_is_elsewhere(tk_gpu *gpu, const void *pointer) {
    int attributes[] = {TK_CU_POINTER_ATTRIBUTE_MEMORY_TYPE, TK_CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL}, type = 0, device = 0;
    void *answers[] = {&type, &device};
    return !gpu->cuPointerGetAttributes(2, attributes, answers, TK_AT(pointer)) && type == TK_CU_MEMORYTYPE_DEVICE &&
           device != gpu->device;
}

/* From or to memory of the caller's. Its address can change from run to run, so it is in no graph. */
static int tk_transfer(tk_model *model, void *to, const void *from, int64_t bytes) {
    tk_gpu *const gpu = model->gpu;
    if (bytes <= 0 || tk_flush(model)) return gpu->status;
    if (tk_is_elsewhere(gpu, to) || tk_is_elsewhere(gpu, from))
        return tk_stick(model, TK_STATUS(BAD_INPUT), "a tensor is on another GPU than the model. Move it there");
    return TK_CUDA(cuMemcpyAsync(TK_AT(to), TK_AT(from), (size_t)bytes, gpu->stream), "copy a tensor");
}

static int tk_fetch(tk_model *model, void *to, const void *from, int64_t bytes) {
    tk_transfer(model, to, from, bytes);
    return tk_wait(model);
}

static int tk_is_set(tk_model *model, const void *flag) {
    uint8_t value = 0;
    return !tk_fetch(model, &value, flag, 1) && value;
}

static char *tk_allocate(tk_model *model, int64_t bytes) {
    tk_gpu *const gpu = model->gpu;
    tk_address address = 0;
    return TK_CUDA(cuMemAlloc(&address, (size_t)bytes), "allocate memory") ? NULL : (char *)(uintptr_t)address;
}

static void tk_drop_spares(tk_model *model) {
    tk_wait(model);
    for (tk_block *spare = model->gpu->spares; spare < model->gpu->spares + TK_SPARES; spare++) {
        if (spare->data) model->gpu->cuMemFree(TK_AT(spare->data));
        spare->data = NULL, spare->capacity = 0;
    }
}

/* Commands run in order, so a later one can have the memory although the earlier ones still wait. */
static void tk_free_on_gpu(tk_model *model, tk_block *block) {
    tk_block *const spares = model->gpu->spares;
    int at = 0;
    if (!block->data) return;
    while (at < TK_SPARES && spares[at].data) at++;
    if (at == TK_SPARES) tk_drop_spares(model), at = 0;
    spares[at] = *block;
    block->data = NULL, block->capacity = 0;
}

/* Keeps the contents. A block that has to grow doubles, so that appending to it stays linear. */
static int tk_reserve_on_gpu(tk_model *model, tk_block *block, int64_t bytes) {
    tk_block larger = {NULL, (uint64_t)bytes < 2 * block->capacity ? 2 * block->capacity : (size_t)bytes}, *best = NULL;
    if (bytes <= 0 || (uint64_t)bytes <= block->capacity) return model->gpu->status;
    for (tk_block *spare = model->gpu->spares; spare < model->gpu->spares + TK_SPARES; spare++)
        if (spare->capacity >= (uint64_t)bytes && (!best || spare->capacity < best->capacity)) best = spare;
    if (best) {
        larger = *best, best->data = NULL, best->capacity = 0;
    } else {
        tk_drop_spares(model);
        if (!(larger.data = tk_allocate(model, (int64_t)larger.capacity))) return model->gpu->status;
    }
    tk_copy(model, larger.data, block->data, (int64_t)block->capacity);
    tk_free_on_gpu(model, block);
    *block = larger;
    return model->gpu->status;
}

/* Only while nothing is under way. */
static int tk_reserve_workspace(tk_model *model, int64_t bytes) {
    tk_gpu *const gpu = model->gpu;
    if (gpu->workspace && bytes <= gpu->workspace_bytes) return gpu->status;
    if (gpu->workspace) gpu->cuMemFree(TK_AT(gpu->workspace));
    gpu->workspace = tk_allocate(model, bytes ? bytes : 1), gpu->workspace_bytes = bytes;
    return gpu->status;
}

/* Each call makes our CUDA context current, and gives the thread back the one that it had. */
static int tk_enter(tk_model *model) {
    tk_gpu *const gpu = model->gpu;
    gpu->status = 0, gpu->waiting.length = 0;
    return TK_CUDA(cuCtxPushCurrent(gpu->context), "use the GPU, which a forked process cannot");
}

/* A failure on the GPU came before any that the host has found since. */
static int tk_leave(tk_model *model, int status) {
    tk_gpu *const gpu = model->gpu;
    void *ours;
    if (status == TK_STATUS(STOPPED)) gpu->waiting.length = 0;
    if (tk_wait(model)) status = gpu->status, model->error = gpu->error;
    gpu->cuCtxPopCurrent(&ours);
    return status;
}

/* It stays loaded, since it has threads of its own. */
static int tk_find_driver(tk_model *model) {
    void *const driver = dlopen("libcuda.so.1", RTLD_NOW);
    if (!driver) return tk_stick(model, TK_STATUS(BAD_GPU), "NVIDIA's driver (libcuda.so.1) was not found. Install it, or compile for a CPU");
#define TK_FIND(name, version, ...)                                       \
    if (!(*(void **)&model->gpu->name = dlsym(driver, #name #version))) \
        return tk_stick(model, TK_STATUS(BAD_GPU), "NVIDIA's driver is too old. Install one for CUDA 13");
    TK_DRIVER(TK_FIND)
    return 0;
}

/* Machine code runs on the later minor versions of its own architecture. */
static int tk_find_card(tk_model *model) {
    tk_gpu *const gpu = model->gpu;
    int major = 0, minor = 0;
    if (TK_CUDA(cuInit(0), "find a GPU")) return gpu->status;
    if (gpu->cuCtxGetDevice(&gpu->device)) TK_CUDA(cuDeviceGet(&gpu->device, 0), "find a GPU");
    TK_CUDA(cuDeviceGetAttribute(&major, TK_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, gpu->device), "describe the GPU");
    TK_CUDA(cuDeviceGetAttribute(&minor, TK_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, gpu->device), "describe the GPU");
    TK_CUDA(cuDeviceGetAttribute(&gpu->multiprocessors, TK_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, gpu->device), "describe the GPU");
    TK_CUDA(cuDeviceGetAttribute(&gpu->shared_bytes, TK_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, gpu->device),
            "describe the GPU");
    if (gpu->status || (major == TK_CAPABILITY / 10 && minor >= TK_CAPABILITY % 10)) return gpu->status;
    snprintf(model->gpu_error, sizeof model->gpu_error, "this model was built for sm_%d, and the GPU is sm_%d%d. %s", TK_CAPABILITY,
             major, minor, major < 8 ? "That is too old: compile for a CPU" : "Compile it again with the target cuda");
    return tk_stick(model, TK_STATUS(BAD_GPU), model->gpu_error);
}

static void tk_load_kernels(tk_model *model) {
    tk_gpu *const gpu = model->gpu;
    TK_CUDA(cuModuleLoadData(&gpu->module, tk_cubin), "load the kernels, which need a driver for CUDA 13");
    for (int at = 0; tk_functions[at].name; at++) {
        TK_CUDA(cuModuleGetFunction(&gpu->functions[at], gpu->module, tk_functions[at].name), "find a kernel");
        TK_CUDA(cuFuncSetAttribute(gpu->functions[at], TK_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                   tk_shared_bytes(gpu, (uint32_t)at, 1)), "give a kernel its shared memory");
    }
}

/* In the primary context, which PyTorch and the CUDA runtime use too. */
static int tk_open_gpu(tk_model *model, int64_t weight_bytes, int64_t workspace_bytes) {
    tk_gpu *const gpu = model->gpu = calloc(1, sizeof *gpu);
    if (!gpu) return model->error = "there is not enough memory", TK_STATUS(NO_MEMORY);
    if (tk_find_driver(model) || tk_find_card(model)) return gpu->status;
    if (TK_CUDA(cuDevicePrimaryCtxRetain(&gpu->context, gpu->device), "use the GPU")) return gpu->context = NULL, gpu->status;
    if (tk_enter(model)) return gpu->status;
    TK_CUDA(cuStreamCreate(&gpu->stream, 0), "make a stream");
    TK_CUDA(cuStreamCreate(&gpu->capturing, TK_CU_STREAM_NON_BLOCKING), "make a stream");
    for (int at = 0; at < 2; at++) TK_CUDA(cuEventCreate(&gpu->events[at], 0), "make an event");
    if (!TK_CUDA(cuMemAllocHost(&gpu->fault_word, sizeof gpu->fault), "allocate memory")) memset(gpu->fault_word, 0, sizeof gpu->fault);
    tk_load_kernels(model);
    model->gpu_weights = tk_allocate(model, weight_bytes);
    tk_transfer(model, model->gpu_weights, model->config.weights, weight_bytes);
    tk_reserve_workspace(model, workspace_bytes);
    return tk_leave(model, 0);
}

static void tk_close_gpu(tk_model *model) {
    tk_gpu *const gpu = model->gpu;
    void *ours;
    if (!gpu) return;
    if (gpu->context && !gpu->cuCtxPushCurrent(gpu->context)) {
        gpu->waiting.length = 0;
        tk_drop_spares(model);
        for (int at = 0; at < TK_GRAPHS; at++)
            if (gpu->known[at].graph) gpu->cuGraphExecDestroy(gpu->known[at].graph);
        tk_end_handles(model);
        for (int at = 0; at < 2; at++)
            if (gpu->events[at]) gpu->cuEventDestroy(gpu->events[at]);
        if (gpu->workspace) gpu->cuMemFree(TK_AT(gpu->workspace));
        if (gpu->fault_word) gpu->cuMemFreeHost(gpu->fault_word);
        if (model->gpu_weights) gpu->cuMemFree(TK_AT(model->gpu_weights));
        if (gpu->module) gpu->cuModuleUnload(gpu->module);
        if (gpu->capturing) gpu->cuStreamDestroy(gpu->capturing);
        if (gpu->stream) gpu->cuStreamDestroy(gpu->stream);
        gpu->cuCtxPopCurrent(&ours);
        gpu->cuDevicePrimaryCtxRelease(gpu->device);
    }
    for (int at = 0; at < TK_GRAPHS; at++) free(gpu->known[at].list.words);
    free(gpu->waiting.words);
    free(gpu);
    model->gpu = NULL, model->gpu_weights = NULL;
}
