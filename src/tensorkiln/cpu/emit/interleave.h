TK_INLINE void tk_interleave(int32_t *to, i32x4 even, i32x4 odd) {
#if TK_HAS_HELIUM
    register int32x4_t a __asm__("q6") = (int32x4_t)even, b __asm__("q7") = (int32x4_t)odd;
    __asm__("vst20.32 {q6, q7}, [%1]\n vst21.32 {q6, q7}, [%1]" : "=m"(*(int32_t(*)[8])to) : "r"(to), "w"(a), "w"(b));
#else
    for (int i = 0; i < 4; i++) to[2 * i] = even[i], to[2 * i + 1] = odd[i];
#endif
}
