/* Kernels round to nearest and trap nothing, whatever mode their thread was in. */
#if defined(__GNUC__) && defined(__SSE2__)
typedef uint32_t tk_mode;
#define TK_READ_MODE(mode) __asm__ volatile("stmxcsr %0" : "=m"(mode))
#define TK_WRITE_MODE(mode) __asm__ volatile("ldmxcsr %0" : : "m"(mode) : "memory")
#define TK_OUR_MODE(mode) (((mode) & 0x3fu) | 0x1f80u | (TK_FLUSHES ? 0x8040u : 0))
#elif defined(__GNUC__) && defined(__aarch64__)
typedef uint64_t tk_mode;
#define TK_READ_MODE(mode) __asm__ volatile("mrs %0, fpcr" : "=r"(mode))
#define TK_WRITE_MODE(mode) __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory")
#define TK_OUR_MODE(mode) (TK_FLUSHES ? 0x1000000u : 0)
#elif defined(__GNUC__) && defined(__arm__) && defined(__ARM_FP)
typedef uint32_t tk_mode;
#define TK_READ_MODE(mode) __asm__ volatile("vmrs %0, fpscr" : "=r"(mode))
#define TK_WRITE_MODE(mode) __asm__ volatile("vmsr fpscr, %0" : : "r"(mode) : "memory")
#define TK_OUR_MODE(mode) (((mode) & ~0x7c09f00u) | (TK_FLUSHES ? 0x1000000u : 0))
#elif TK_FLUSHES
#error "This CPU cannot be told to flush denormals. Compile the model without that option."
#elif __STDC_HOSTED__ && !defined(__arm__) && !defined(__wasm__)
#include <fenv.h>
typedef int tk_mode;
#define TK_READ_MODE(mode) (mode = fegetround())
#define TK_WRITE_MODE(mode) fesetround(mode)
#define TK_OUR_MODE(mode) FE_TONEAREST
#else /* There is only one mode. */
typedef int tk_mode;
#define TK_READ_MODE(mode) (mode = 0)
#define TK_WRITE_MODE(mode) ((void)0)
#define TK_OUR_MODE(mode) 0
#endif

static inline tk_mode tk_set_mode(void) {
    tk_mode theirs, ours;
    TK_READ_MODE(theirs);
    ours = TK_OUR_MODE(theirs);
    if (theirs != ours) TK_WRITE_MODE(ours);
    return theirs;
}

static inline void tk_restore_mode(tk_mode theirs) {
    if (theirs != TK_OUR_MODE(theirs)) TK_WRITE_MODE(theirs);
}
