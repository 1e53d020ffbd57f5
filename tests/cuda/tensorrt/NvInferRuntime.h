/* Stands in for the few classes of TensorRT that we use. An engine is a factor and a length. */
#include <cstring>
#include <functional>

typedef struct CUstream_st *cudaStream_t;
enum cudaError_enum : int;
cudaError_enum emulated_enqueue(cudaStream_t stream, std::function<const char *()> work);

namespace nvinfer1 {

struct ILogger {
    enum class Severity { kINTERNAL_ERROR, kERROR };
    virtual void log(Severity severity, const char *message) noexcept = 0;
};

struct IExecutionContext {
    float factor, length, *x, *y;
    bool setTensorAddress(const char *name, void *data) { return (std::strcmp(name, "x_0") ? y : x) = (float *)data; }
    bool enqueueV3(cudaStream_t stream) {
        return !emulated_enqueue(stream, [*this] {
            for (int at = 0; at < length; at++) y[at] = factor * x[at];
            return nullptr;
        });
    }
};

struct ICudaEngine {
    const float *stored;
    IExecutionContext *createExecutionContext() { return new IExecutionContext{stored[0], stored[1]}; }
};

struct IRuntime {
    ICudaEngine *deserializeCudaEngine(const void *stored, size_t bytes) {
        return bytes == 2 * sizeof(float) ? new ICudaEngine{(const float *)stored} : nullptr;
    }
};

inline IRuntime *createInferRuntime(ILogger &) { return new IRuntime; }

}  // namespace nvinfer1
