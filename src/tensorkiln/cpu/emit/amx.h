/* AMX. All eight registers have 16 rows of 64 bytes. A kernel checks that each time, since a
   callback between two tasks may have used them. */
static inline void tk_configure_tiles(void) {
    static const uint64_t ours[8] = {1, 0, 0x40004000400040, 0x40004000400040, 0, 0, 0x1010101010101010, 0};
    uint64_t current[8];
    __asm__ volatile("sttilecfg %0" : "=m"(current));
    if (current[0] != 1 || current[2] != ours[2] || current[3] != ours[3] || current[6] != ours[6])
        __asm__ volatile("ldtilecfg %0" : : "m"(ours));
}

#define TK_TILE_AT(instruction, pointer, stride) \
    __asm__ volatile(instruction : : "r"(pointer), "r"((int64_t)(stride) * 4) : "memory")
#define TK_MULTIPLY(instruction, c, a, b) __asm__ volatile(instruction " %%tmm" #b ", %%tmm" #a ", %%tmm" #c : :)

#define tk_use_blocks(count) tk_configure_tiles()
#define tk_zero_block(c) __asm__ volatile("tilezero %%tmm" #c : :)
#define tk_load_left(a, from) TK_TILE_AT("tileloadd (%0,%1,1), %%tmm" #a, from, TK_STEPS)
#define tk_load_right(b, from, stride) TK_TILE_AT("tileloadd (%0,%1,1), %%tmm" #b, from, stride)
#define tk_store_block(c, to, stride) TK_TILE_AT("tilestored %%tmm" #c ", (%0,%1,1)", to, stride)
#define tk_block_dot_bytes(c, a, b) TK_MULTIPLY("tdpbusd", c, a, b)
#define tk_block_dot_signed_bytes(c, a, b) TK_MULTIPLY("tdpbssd", c, a, b)
#define tk_block_dot_bfloat16(c, a, b) TK_MULTIPLY("tdpbf16ps", c, a, b)
