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

#if __CUDA_ARCH__ >= 900
/* A kernel starts while the one before it still runs. This waits for that to end, and lets the next start. */
TK_INLINE int tk_await_earlier_kernels() {
    int awaited;
    asm volatile("griddepcontrol.wait;\n griddepcontrol.launch_dependents;\n mov.b32 %0, 0;" : "=r"(awaited)::"memory");
    return awaited;
}

/* Into the second-level cache, which is never stale. Each block asks for its share. */
TK_INLINE void tk_prefetch(const void *buffer, int bytes) {
    const int share = (bytes / gridDim.x + 1024) / 1024 * 1024;
    const int64_t first = (int64_t)share * blockIdx.x, left = bytes / 16 * 16 - first;
    if (threadIdx.x == 0 && left > 0)
        asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"((const char *)buffer + first), "r"(left < share ? (int)left : share));
}
#else
TK_INLINE int tk_await_earlier_kernels() { return 0; }
TK_INLINE void tk_prefetch(const void *, int) {}
#endif

/* The compiler must believe that the buffer changes here, or it might load from it before the wait. */
TK_INLINE void tk_begin_using(void *buffer) { asm volatile("" ::"l"(buffer) : "memory"); }

/* A run is some neighbouring elements that are aligned to their size, or to 16 bytes. It moves as whole words. */
template <int bytes> struct tk_word { typedef int4 type; };
template <> struct tk_word<8> { typedef int2 type; };
template <> struct tk_word<4> { typedef int32_t type; };
template <> struct tk_word<2> { typedef int16_t type; };

/* The compiler would split a plain load again. These it merges where they repeat, and keeps after the wait. */
TK_INLINE void tk_load(int4 &x, const void *from, int awaited) {
    asm("ld.global.v4.b32 {%0, %1, %2, %3}, [%4];" : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w) : "l"(from), "r"(awaited));
}
TK_INLINE void tk_load(int2 &x, const void *from, int awaited) {
    asm("ld.global.v2.b32 {%0, %1}, [%2];" : "=r"(x.x), "=r"(x.y) : "l"(from), "r"(awaited));
}
template <class Word> TK_INLINE void tk_load(Word &x, const void *from, int) { x = *(const Word *)from; }

template <int length, class T> TK_INLINE T tk_in_run(const T *first, int at, int awaited) {
    typename tk_word<length * sizeof(T)>::type word;
    constexpr int count = sizeof word / sizeof(T);
    T elements[count];
    tk_load(word, first + at / count * count, awaited);
    memcpy(elements, &word, sizeof word);
    return elements[at % count];
}

template <int length, class T> TK_INLINE void tk_store_run(T *first, const T *elements) {
    typedef typename tk_word<length * sizeof(T)>::type Word;
    #pragma unroll
    for (int at = 0; at < length; at += sizeof(Word) / sizeof(T)) {
        Word word;
        memcpy(&word, elements + at, sizeof word);
        *(Word *)(first + at) = word;
    }
}

/* The word is the host's. The first kernel to find a fault is heard, and of its faults any one. */
TK_INLINE void tk_report(volatile uint32_t *fault, uint32_t number) {
    if (!*fault) *fault = number;
}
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
TK_INLINE int32_t tk_pair_of_float16(float first, float second) {
    int32_t bits;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(second), "f"(first));
    return bits;
}
TK_INLINE int32_t tk_pair_of_bfloat16(float first, float second) {
    int32_t bits;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(second), "f"(first));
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

/* These are right to within two units in the last place, for a divisor below 2^126 and a power that is not subnormal. */
TK_INLINE float tk_rough_div(float a, float b) {
    asm("div.approx.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
TK_INLINE float tk_rough_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

TK_INLINE uint32_t tk_in_shared(const void *place) { return (uint32_t)__cvta_generic_to_shared(place); }

/* Starts to copy a piece of 16 aligned bytes, or zeros, to shared memory. It has landed once its group has been waited for. */
#define TK_COPY_PIECE(name, caching)                                                       \
    TK_INLINE void name(void *to, const void *from, bool exists) {                         \
        asm volatile("cp.async." caching ".shared.global [%0], [%1], 16, %2;"              \
                     ::"r"(tk_in_shared(to)), "l"(from), "r"(exists ? 16 : 0) : "memory"); \
    }
TK_COPY_PIECE(tk_copy_piece, "cg")
TK_COPY_PIECE(tk_copy_piece_through_cache, "ca")
TK_INLINE void tk_commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
#define tk_wait_for_copies(groups_left) asm volatile("cp.async.wait_group " #groups_left ";" ::: "memory")

/* Each eight lanes point at the pieces of one matrix, and each lane gets a word of all four. */
#define TK_LOAD_FRAGMENTS(name, turning)                                                    \
    TK_INLINE void name(int32_t *words, const void *piece) {                                \
        asm volatile("ldmatrix.sync.aligned.m8n8.x4" turning ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])       \
                     : "r"(tk_in_shared(piece))                                             \
                     : "memory");                                                           \
    }
TK_LOAD_FRAGMENTS(tk_load_fragments, "")
TK_LOAD_FRAGMENTS(tk_load_turned_fragments, ".trans")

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
