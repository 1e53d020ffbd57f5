/* What device.h gives kernels, for the host's compiler. The work is done in emulator.cpp. */
#include <math.h>
#include <stdint.h>
#include <string.h>

extern int emulated_thread, emulated_block;
extern char *tk_shared;

#define TK_KERNEL(name, threads) extern "C" const int name##_threads = threads; static void name
#define TK_THREAD emulated_thread
#define TK_BLOCK emulated_block

void tk_barrier();
uint64_t emulated_shuffle(int distance, uint64_t bits);
void tk_copy_piece(void *to, const void *from, bool exists);
void tk_commit_copies();
void tk_wait_for_copies(int groups_left);
void tk_load_fragments(int32_t *words, const void *piece);
void tk_load_turned_fragments(int32_t *words, const void *piece);
void *emulated_run(size_t bytes, void *first);
int32_t tk_to_float16(float x);
int32_t tk_to_bfloat16(float x);
float tk_from_float16(int32_t bits);
int32_t tk_round_to_tf32(int32_t bits);

/* Of a map, the stand-in driver fills only the first word. */
struct EmulatedMatrix { const char *start; uint64_t depth, rows, pitch_bytes, element_bytes, box_rows; };
#define TK_MAP(name) const EmulatedMatrix *name
void tk_count_boxes(int64_t *counter, int boxes);
void tk_copy_box(void *to, const EmulatedMatrix *map, int row, int depth, int bytes, int64_t *counter);
void tk_wait_for_boxes(int64_t *counter, int parity_of_round);

enum class Operands { tf32, float16, bfloat16 };
void emulated_multiply(Operands, float *sums, const int32_t *a, const int32_t *b);
void emulated_warpgroup(Operands, int columns, float *sums, const void *a, const void *b);
void tk_commit_warpgroup();
void tk_wait_for_warpgroup(int groups_left);

inline void tk_report(uint32_t *fault, uint32_t number) { *fault = *fault ? *fault : number; }
inline void tk_copy_piece_through_cache(void *to, const void *from, bool exists) { tk_copy_piece(to, from, exists); }
inline int32_t tk_pair_of_float16(float first, float second) { return tk_to_float16(first) | tk_to_float16(second) << 16; }
inline int32_t tk_pair_of_bfloat16(float first, float second) { return tk_to_bfloat16(first) | tk_to_bfloat16(second) << 16; }
inline float tk_rough_div(float a, float b) { return a * (1 / b); }
inline float tk_rough_exp2(float x) { return x < -126 ? 0 : exp2f(x); }

/* Only a card can show that one of these is missing. */
inline void tk_begin_using(void *) {}
inline int tk_same_in_warp(int x) { return x; }
inline void tk_prefetch_map(const EmulatedMatrix *) {}
inline void tk_prefetch(const void *, int) {}
inline int tk_await_earlier_kernels() { return 0; }
inline void tk_fence_for_warpgroups() {}
inline void tk_begin_warpgroup() {}

template <int length, class T> T tk_in_run(T *first, int at, int) { return ((T *)emulated_run(length * sizeof(T), first))[at]; }
template <int length, class T> void tk_store_run(T *first, const T *elements) {
    memcpy(emulated_run(length * sizeof(T), first), elements, length * sizeof(T));
}

template <class T> T tk_shuffle_xor(int distance, T x) {
    uint64_t bits = 0;
    memcpy(&bits, &x, sizeof x);
    bits = emulated_shuffle(distance, bits);
    memcpy(&x, &bits, sizeof x);
    return x;
}

#define tk_multiply_tf32(...) emulated_multiply(Operands::tf32, __VA_ARGS__)
#define tk_multiply_float16(...) emulated_multiply(Operands::float16, __VA_ARGS__)
#define tk_multiply_bfloat16(...) emulated_multiply(Operands::bfloat16, __VA_ARGS__)
template <int columns> void tk_warpgroup_float16(float *sums, void *a, void *b) { emulated_warpgroup(Operands::float16, columns, sums, a, b); }
template <int columns> void tk_warpgroup_bfloat16(float *sums, void *a, void *b) { emulated_warpgroup(Operands::bfloat16, columns, sums, a, b); }
template <int count> void tk_take_warpgroup_sums(float *) { tk_wait_for_warpgroup(0); }

/* How the stand-in driver calls a kernel, whose parameters it has as words. */
struct EmulatedKernel {
    void (*call)(const uint64_t *words);
    int parameter_count, most_threads;
};

template <auto kernel, class... Parameters> struct Calling {
    template <int... at> static void with(const uint64_t *words) { kernel((Parameters)words[at]...); }
};
template <auto kernel, class... Parameters> EmulatedKernel emulated(void (*)(Parameters...), int threads) {
    return {Calling<kernel, Parameters...>::template with<__integer_pack(int(sizeof...(Parameters)))...>, sizeof...(Parameters), threads};
}
#define TK_EXPORT(name) extern "C" { EmulatedKernel emulated_##name = emulated<name>(name, name##_threads); }

/* Gives what went wrong, or null. */
const char *emulated_launch(const EmulatedKernel &, const uint64_t *words, int blocks, int threads, int shared_bytes, bool backwards);
