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
void emulated_load_piece(void *to, const void *from);
void tk_copy_piece(void *to, const void *from, bool exists);
void tk_commit_copies();
void tk_wait_for_copies(int groups_left);
void tk_load_fragments(int32_t *words, const void *piece);
int32_t tk_to_float16(float x);
int32_t tk_to_bfloat16(float x);
float tk_from_float16(int32_t bits);
int32_t tk_round_to_tf32(int32_t bits);

enum class Operands { tf32, float16, bfloat16 };
void emulated_multiply(Operands, float *sums, const int32_t *a, const int32_t *b);
void emulated_warpgroup(Operands, int columns, float *sums, const void *a, const void *b);
void emulated_wait_for_warpgroup(int groups_left);
void tk_end_warpgroup();

inline void tk_report(uint32_t *fault, uint32_t number) { *fault = *fault ? *fault : number; }
inline void tk_load_piece(void *to, const void *from) { emulated_load_piece(to, from); }
inline void tk_fence_for_warpgroups() {} /* Only a card can show that a fence is missing. */
inline void tk_begin_warpgroup() {}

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
#define tk_warpgroup_float16_128(...) emulated_warpgroup(Operands::float16, 128, __VA_ARGS__)
#define tk_warpgroup_float16_256(...) emulated_warpgroup(Operands::float16, 256, __VA_ARGS__)
#define tk_warpgroup_bfloat16_128(...) emulated_warpgroup(Operands::bfloat16, 128, __VA_ARGS__)
#define tk_warpgroup_bfloat16_256(...) emulated_warpgroup(Operands::bfloat16, 256, __VA_ARGS__)
#define tk_wait_for_warpgroup_128(sums) emulated_wait_for_warpgroup(0)
#define tk_wait_for_warpgroup_256(sums) emulated_wait_for_warpgroup(0)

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
