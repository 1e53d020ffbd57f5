/* Arm's matrix instructions multiply two rows by two columns, so a block of four columns is two
   vectors. The compiler keeps the array in registers. */
#define TK_MULTIPLY(instruction, lanes, c, a, b) \
    __asm__(instruction " %0.4s, %2." lanes ", %3." lanes "\n\t" instruction " %1.4s, %2." lanes ", %4." lanes \
            : "+&w"(tk_blocks[c][0]), "+&w"(tk_blocks[c][1]) \
            : "w"(tk_blocks[a][0]), "w"(tk_blocks[b][0]), "w"(tk_blocks[b][1]))

#define tk_use_blocks(count) i32x4 tk_blocks[count][2]
#define tk_zero_block(c) tk_blocks[c][0] = tk_blocks[c][1] = (i32x4){0}
#define tk_load_left(a, from) memcpy(&tk_blocks[a][0], from, 16)
#define tk_load_right(b, from, stride) \
    tk_blocks[b][0] = TK_PICK(mask4, TK_INTEGERS(from), TK_INTEGERS((from) + (stride)), 0, 4, 1, 5), \
    tk_blocks[b][1] = TK_PICK(mask4, TK_INTEGERS(from), TK_INTEGERS((from) + (stride)), 2, 6, 3, 7)
#define tk_store_block(c, to, stride) \
    TK_INTEGERS(to) = TK_PICK(mask4, tk_blocks[c][0], tk_blocks[c][1], 0, 1, 4, 5), \
    TK_INTEGERS((to) + (stride)) = TK_PICK(mask4, tk_blocks[c][0], tk_blocks[c][1], 2, 3, 6, 7)
#define tk_block_dot_bytes(c, a, b) TK_MULTIPLY("usmmla", "16b", c, a, b)
#define tk_block_dot_signed_bytes(c, a, b) TK_MULTIPLY("smmla", "16b", c, a, b)
#define tk_block_dot_bfloat16(c, a, b) TK_MULTIPLY("bfmmla", "8h", c, a, b)
