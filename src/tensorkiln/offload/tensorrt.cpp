/* Runs TensorRT's engines for C, since its own interface is C++. */
#include <NvInferRuntime.h>

#include <cstdio>
#include <memory>
#include <new>

namespace {

struct Engine {
    std::unique_ptr<nvinfer1::IRuntime> runtime;
    std::unique_ptr<nvinfer1::ICudaEngine> engine;
    std::unique_ptr<nvinfer1::IExecutionContext> context;
};

struct Logger : nvinfer1::ILogger {
    void log(Severity severity, const char *message) noexcept override {
        if (severity <= Severity::kERROR) std::fprintf(stderr, "TensorRT: %s\n", message);
    }
};

}  // namespace

extern "C" void *tk_start_engine(const void *stored, size_t bytes) {
    static Logger logger;
    std::unique_ptr<Engine> own(new (std::nothrow) Engine);
    if (own) own->runtime.reset(nvinfer1::createInferRuntime(logger));
    if (own && own->runtime) own->engine.reset(own->runtime->deserializeCudaEngine(stored, bytes));
    if (own && own->engine) own->context.reset(own->engine->createExecutionContext());
    return own && own->context ? own.release() : nullptr;
}

/* A null ends the names. */
extern "C" int tk_run_engine(void *handle, const char *const *names, const void *const *tensors, void *stream) {
    nvinfer1::IExecutionContext &context = *static_cast<Engine *>(handle)->context;
    for (; *names; names++, tensors++)
        if (!context.setTensorAddress(*names, const_cast<void *>(*tensors))) return 1;
    return !context.enqueueV3(static_cast<cudaStream_t>(stream));
}

extern "C" void tk_end_engine(void *handle) { delete static_cast<Engine *>(handle); }
