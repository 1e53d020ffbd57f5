/* A small C library's memcpy goes byte by byte. */
TK_INLINE void tk_copy(void *destination, const void *source, int32_t count) {
    int8_t *to = destination;
    const int8_t *from = source;
#if TK_HAS_HELIUM && defined(TK_VECTOR)
    for (; count >= 16; count -= 16, to += 16, from += 16) vstrbq_s8(to, vldrbq_s8(from));
    if (count >= 8) vstrbq_s16(to, vldrbq_s16(from)), count -= 8, to += 8, from += 8;
#endif
    for (; count >= 8; count -= 8, to += 8, from += 8) TK_MOVE(to, from, 4), TK_MOVE(to + 4, from + 4, 4);
    if (count & 4) TK_MOVE(to, from, 4), to += 4, from += 4;
    if (count & 2) TK_MOVE(to, from, 2), to += 2, from += 2;
    if (count & 1) *to = *from;
}
