/* These cores load words from any address, though Clang does not assume so. Only an input can be unaligned. */
#if defined(__GNUC__) && defined(__thumb2__) && defined(__ARM_FEATURE_DSP) && \
    (defined(__ARM_FEATURE_UNALIGNED) || defined(__clang__))
#define TK_HAS_DSP 1
#else
#define TK_HAS_DSP 0
#endif
#if defined(__GNUC__) && defined(__ARM_FEATURE_MVE)
#define TK_HAS_HELIUM 1
#else
#define TK_HAS_HELIUM 0
#endif
#define TK_ASSEMBLY static __attribute__((naked, noinline))
#define TK_IN_REGISTER __attribute__((unused))
#define TK_PAIR(low, high) ((int32_t)((uint16_t)(low) | (uint32_t)(high) << 16))
