/* A matrix unit in plain C. Registers go by their numbers. A block of the left operand lies in one
   piece, row after row. Strides are in words. */
typedef union {
    float reals[TK_ROWS * TK_COLUMNS];
    uint32_t words[(TK_ROWS + TK_STEPS) * (TK_STEPS + TK_COLUMNS)];
} tk_block_register;

static inline float tk_half_of(uint32_t word, int at) {
    const union { uint32_t bits; float real; } half = {at ? word & 0xffff0000u : word << 16};
    return half.real;
}

#define tk_use_blocks(count) tk_block_register tk_blocks[count]
#define tk_zero_block(c) memset(&tk_blocks[c], 0, sizeof tk_blocks[c])
#define tk_load_left(a, from) memcpy(&tk_blocks[a], from, 4 * TK_ROWS * TK_STEPS)
#define tk_load_right(b, from, stride) \
    for (int i = 0; i < TK_STEPS; i++) memcpy(tk_blocks[b].words + i * TK_COLUMNS, (from) + i * (stride), 4 * TK_COLUMNS)
#define tk_store_block(c, to, stride) \
    for (int i = 0; i < TK_ROWS; i++) memcpy((to) + i * (stride), tk_blocks[c].words + i * TK_COLUMNS, 4 * TK_COLUMNS)
#define TK_MULTIPLY(sums, c, a, b, depth, term) \
    for (int i = 0; i < TK_ROWS * TK_COLUMNS; i++) \
        for (int step = 0; step < TK_STEPS; step++) { \
            const uint32_t x = tk_blocks[a].words[i / TK_COLUMNS * TK_STEPS + step]; \
            const uint32_t y = tk_blocks[b].words[step * TK_COLUMNS + i % TK_COLUMNS]; \
            for (int at = 0; at < depth; at++) tk_blocks[c].sums[i] += term; \
        }
#define tk_block_dot_bytes(c, a, b) TK_MULTIPLY(words, c, a, b, 4, (uint32_t)((uint8_t)(x >> 8 * at) * (int8_t)(y >> 8 * at)))
#define tk_block_dot_signed_bytes(c, a, b) TK_MULTIPLY(words, c, a, b, 4, (uint32_t)((int8_t)(x >> 8 * at) * (int8_t)(y >> 8 * at)))
#define tk_block_dot_bfloat16(c, a, b) TK_MULTIPLY(reals, c, a, b, 2, tk_half_of(x, at) * tk_half_of(y, at))
