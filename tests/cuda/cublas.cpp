/* Stands in for cuBLAS with plain loops. It is compiled against NVIDIA's header. */
#include <cublas_v2.h>
#include <cuda.h>

#include <functional>

CUresult emulated_enqueue(CUstream stream, std::function<const char *()> work);

struct cublasContext { cudaStream_t stream; bool has_workspace; };

/* For tests to read: the handles that exist, and the last product. */
extern "C" {
struct { int64_t handles, products, batch, m, n, k, compute; } emulated_cublas;
}

cublasStatus_t cublasCreate(cublasHandle_t *handle) { return emulated_cublas.handles++, *handle = new cublasContext{}, CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasDestroy(cublasHandle_t handle) { return emulated_cublas.handles--, delete handle, CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) { return *handle = {stream, false}, CUBLAS_STATUS_SUCCESS; }

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t) {
    return handle->has_workspace = true, (uintptr_t)workspace % 256 ? CUBLAS_STATUS_INVALID_VALUE : CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmStridedBatchedEx_64(cublasHandle_t handle, cublasOperation_t turn_a, cublasOperation_t turn_b, int64_t m, int64_t n,
                                             int64_t k, const void *alpha, const void *a, cudaDataType a_type, int64_t lda, long long a_step,
                                             const void *b, cudaDataType b_type, int64_t ldb, long long b_step, const void *beta, void *c,
                                             cudaDataType c_type, int64_t ldc, long long c_step, int64_t batch, cublasComputeType_t compute,
                                             cublasGemmAlgo_t algorithm) {
    const bool is_plain = turn_a == CUBLAS_OP_N && turn_b == CUBLAS_OP_N && algorithm == CUBLAS_GEMM_DEFAULT && handle->has_workspace;
    const bool is_float = a_type == CUDA_R_32F && b_type == CUDA_R_32F && c_type == CUDA_R_32F;
    if (!is_plain || !is_float || *(const float *)alpha != 1 || *(const float *)beta != 0) return CUBLAS_STATUS_NOT_SUPPORTED;
    if (lda < std::max<int64_t>(m, 1) || ldb < std::max<int64_t>(k, 1) || ldc < std::max<int64_t>(m, 1)) return CUBLAS_STATUS_INVALID_VALUE;
    emulated_cublas = {emulated_cublas.handles, emulated_cublas.products + 1, batch, m, n, k, compute};
    emulated_enqueue(handle->stream, [=] {
        for (int64_t matrix = 0; matrix < batch; matrix++)
            for (int64_t column = 0; column < n; column++) {
                float *const sums = (float *)c + matrix * c_step + column * ldc;
                std::fill_n(sums, m, 0.f);
                for (int64_t at = 0; at < k; at++)
                    for (int64_t row = 0; row < m; row++)
                        sums[row] += ((const float *)a)[matrix * a_step + at * lda + row] * ((const float *)b)[matrix * b_step + column * ldb + at];
            }
        return nullptr;
    });
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx_64(cublasHandle_t handle, cublasOperation_t turn_a, cublasOperation_t turn_b, int64_t m, int64_t n, int64_t k,
                               const void *alpha, const void *a, cudaDataType a_type, int64_t lda, const void *b, cudaDataType b_type,
                               int64_t ldb, const void *beta, void *c, cudaDataType c_type, int64_t ldc, cublasComputeType_t compute,
                               cublasGemmAlgo_t algorithm) {
    const cublasStatus_t status = cublasGemmStridedBatchedEx_64(handle, turn_a, turn_b, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb, 0,
                                                                beta, c, c_type, ldc, 0, 1, compute, algorithm);
    return emulated_cublas.batch = 0, status;
}
