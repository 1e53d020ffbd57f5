/* Linux lets a process use AMX's registers only once it has asked. */
static int tk_may_use_matrix_unit(void) {
    long result = 0;
#ifdef __linux__ /* arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) */
    __asm__ volatile("syscall" : "=a"(result) : "0"(158L), "D"(0x1023L), "S"(18L) : "rcx", "r11", "memory");
#endif
    return !result;
}

/* A thread's configuration of those registers, and their contents. All zeros if it uses none. */
typedef struct { uint8_t shapes[64], tiles[8][1024]; } tk_matrix_state;

#define TK_EACH_TILE(move) move(0); move(1); move(2); move(3); move(4); move(5); move(6); move(7)
#define TK_MOVE_TILE(instruction, n) \
    if (theirs->shapes[48 + n]) __asm__ volatile(instruction : : "r"(theirs->tiles[n]), "r"((int64_t)64) : "memory")
#define TK_KEEP_TILE(n) TK_MOVE_TILE("tilestored %%tmm" #n ", (%0,%1,1)", n)
#define TK_RESTORE_TILE(n) TK_MOVE_TILE("tileloadd (%0,%1,1), %%tmm" #n, n)

static void tk_keep_matrix_state(tk_matrix_state *theirs) {
    __asm__ volatile("sttilecfg %0" : "=m"(theirs->shapes));
    TK_EACH_TILE(TK_KEEP_TILE);
}

static void tk_restore_matrix_state(const tk_matrix_state *theirs) {
    if (theirs->shapes[0]) __asm__ volatile("ldtilecfg %0" : : "m"(theirs->shapes));
    else __asm__ volatile("tilerelease");
    TK_EACH_TILE(TK_RESTORE_TILE);
}
