/* All that kernels use of CUDA. It includes nothing, so NVRTC needs no toolkit. */
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long long int64_t;
typedef unsigned char uint8_t;
typedef unsigned short uint16_t;
typedef unsigned uint32_t;
typedef unsigned long long uint64_t;
#define INT64_MAX 0x7fffffffffffffffll
#define INT64_MIN (-INT64_MAX - 1)
#define UINT64_MAX 0xffffffffffffffffull
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fc00000)

#define TK_KERNEL(name, threads) extern "C" __global__ void __launch_bounds__(threads) name
#define TK_THREAD ((int)threadIdx.x)
#define TK_BLOCK ((int)blockIdx.x)
#define TK_INLINE static __device__ __forceinline__
extern __shared__ __align__(1024) char tk_shared[];

TK_INLINE void tk_report(uint32_t *fault, uint32_t number) { atomicCAS(fault, 0u, number); }
TK_INLINE void tk_barrier() { __syncthreads(); }
template <class T> TK_INLINE T tk_shuffle_xor(int distance, T x) { return (T)__shfl_xor_sync(~0u, +x, distance); }

TK_INLINE int32_t tk_to_float16(float x) {
    uint16_t bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}
TK_INLINE int32_t tk_to_bfloat16(float x) {
    uint16_t bits;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
    return bits;
}
TK_INLINE float tk_from_float16(int32_t bits) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"((uint16_t)bits));
    return x;
}
TK_INLINE int32_t tk_round_to_tf32(int32_t bits) {
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__int_as_float(bits)));
    return bits;
}

/* A piece is 16 bytes, and aligned to that. */
template <class T> TK_INLINE void tk_load_piece(T *to, const T *from) {
    const int4 piece = __ldg((const int4 *)from);
    memcpy(to, &piece, sizeof piece);
}

TK_INLINE uint32_t tk_in_shared(const void *place) { return (uint32_t)__cvta_generic_to_shared(place); }

/* Starts a copy to shared memory, or of zeros. It has landed once its group has been waited for. */
TK_INLINE void tk_copy_piece(void *to, const void *from, bool exists) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(tk_in_shared(to)), "l"(from), "r"(exists ? 16 : 0) : "memory");
}
TK_INLINE void tk_commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
#define tk_wait_for_copies(groups_left) asm volatile("cp.async.wait_group " #groups_left ";" ::: "memory")

/* Each eight lanes point at the pieces of one matrix, and each lane gets a word of all four. */
TK_INLINE void tk_load_fragments(int32_t *words, const void *piece) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(tk_in_shared(piece))
                 : "memory");
}

/* The warp adds a product of 16 rows, 8 columns and two pieces of depth to its sums. */
#define TK_MULTIPLY(name, shape, type)                                                          \
    TK_INLINE void name(float *sums, const int32_t *a, const int32_t *b) {                      \
        asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 "            \
                     "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"          \
                     : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])               \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));       \
    }
TK_MULTIPLY(tk_multiply_tf32, "m16n8k8", "tf32")
TK_MULTIPLY(tk_multiply_float16, "m16n8k16", "f16")
TK_MULTIPLY(tk_multiply_bfloat16, "m16n8k16", "bf16")
