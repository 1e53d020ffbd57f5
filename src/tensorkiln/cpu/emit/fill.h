TK_INLINE void tk_fill(int8_t *to, int8_t byte, int32_t count) {
    const uint32_t word = (uint8_t)byte * 0x01010101u;
#if TK_HAS_HELIUM && defined(TK_VECTOR)
    for (; count >= 16; count -= 16, to += 16) vstrbq_s8(to, vdupq_n_s8(byte));
#endif
    for (; count >= 4; count -= 4, to += 4) TK_MOVE(to, &word, 4);
    if (count & 2) TK_MOVE(to, &word, 2), to += 2;
    if (count & 1) *to = byte;
}
