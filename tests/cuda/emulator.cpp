/* Runs a kernel's source on the host, with a fibre for each thread of a block.

   The timing is as unkind as CUDA allows. A warp runs until it meets a barrier before the next one
   starts. An asynchronous copy spoils its destination at once, and lands only when it is waited for.
   The layouts of fragments are those of the PTX manual. */
#include "emulator.h"

#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>

#include <deque>
#include <map>
#include <vector>

int emulated_thread, emulated_block;
char *tk_shared;

extern "C" void emulated_switch(void **own_stack, void *other_stack);
asm(".text\n"
    "emulated_switch:\n"
    "  .irp r, rbx, rbp, r12, r13, r14, r15\n push %\\r\n .endr\n"
    "  mov %rsp, (%rdi)\n mov %rsi, %rsp\n"
    "  .irp r, r15, r14, r13, r12, rbp, rbx\n pop %\\r\n .endr\n"
    "  ret");

namespace {

constexpr int WARP = 32, MOST_THREADS = 1024, PIECE = 16, LINE = 128;
constexpr size_t STACK_BYTES = (128 << 10) + 192, MOST_SHARED = 256 << 10;

struct Copy { void *to; const void *from; bool exists; };
struct Product { Operands operands; int columns; float *sums; const char *a, *b; };

/* Work that has been started, in groups. The last group is still open. */
template <class Work> using Groups = std::deque<std::vector<Work>>;

enum class Waiting { no, for_warp, at_barrier, ended };
struct Fibre {
    void *stack;
    Waiting waiting;
    void (*together)(Fibre *warp);
    void *result;
    const void *a, *b;
    uint64_t word, answer;
    Groups<Copy> copies;
    Groups<Product> products;
};

struct Box { char *to; const EmulatedMatrix *from; uint64_t row, depth; };
struct Counter { size_t boxes; int round; std::vector<Box> coming; };

std::map<int64_t *, Counter> counters;
Fibre fibres[MOST_THREADS];
void *scheduler_stack;
const char *problem;
const EmulatedKernel *running;
const uint64_t *parameters;
size_t shared_size;
sigjmp_buf after_bad_access;

Fibre &own() { return fibres[emulated_thread]; }

void pause_as(Waiting waiting) {
    own().waiting = waiting;
    emulated_switch(&own().stack, scheduler_stack);
}

[[noreturn]] void give_up(const char *why) {
    problem = why;
    siglongjmp(after_bad_access, 1);
}

void with_the_warp(void (*together)(Fibre *)) {
    own().together = together;
    pause_as(Waiting::for_warp);
}

void require_piece(const void *place) {
    if ((uintptr_t)place % PIECE) give_up("misaligned address");
}

void require_shared_piece(const void *place) {
    require_piece(place);
    if ((uintptr_t)place - (uintptr_t)tk_shared >= shared_size) give_up("an address outside shared memory");
}

void run_thread() {
    running->call(parameters);
    pause_as(Waiting::ended);
}

void run_warp(Fibre *warp, bool backwards) {
    while (warp->waiting == Waiting::no) {
        for (int turn = 0; turn < WARP; turn++) {
            emulated_thread = warp - fibres + (backwards ? WARP - 1 - turn : turn);
            emulated_switch(&scheduler_stack, own().stack);
        }
        for (Fibre *lane = warp; lane < warp + WARP; lane++)
            if (lane->waiting != warp->waiting || (lane->waiting == Waiting::for_warp && lane->together != warp->together))
                give_up("the lanes of a warp have diverged");
        if (warp->waiting != Waiting::for_warp) return;
        warp->together(warp);
        for (Fibre *lane = warp; lane < warp + WARP; lane++) lane->waiting = Waiting::no;
    }
}

template <class Work> void forget(Groups<Work> &groups) {
    groups.resize(1);
    groups[0].clear();
}

void run_block(int threads, bool backwards) {
    static char *const stacks = (char *)mmap(0, MOST_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memset(tk_shared, 0xff, shared_size);
    counters.clear();
    for (int thread = 0; thread < threads; thread++) {
        void **const entry = (void **)(stacks + (thread + 1) * STACK_BYTES) - 2;
        *entry = (void *)run_thread;
        fibres[thread].stack = entry - 6, fibres[thread].waiting = Waiting::no;
        forget(fibres[thread].copies), forget(fibres[thread].products);
    }
    for (;;) {
        for (int first = 0; first < threads; first += WARP) run_warp(fibres + (backwards ? threads - WARP - first : first), backwards);
        for (int thread = 0; thread < threads; thread++)
            if (fibres[thread].waiting != fibres->waiting) give_up("some threads have skipped a barrier");
        if (fibres->waiting == Waiting::ended) return;
        for (int thread = 0; thread < threads; thread++) fibres[thread].waiting = Waiting::no;
    }
}

template <class To, class From> To same_bits(From x) {
    To y;
    memcpy(&y, &x, sizeof y);
    return y;
}

float element_of(Operands operands, const void *memory, int at) {
    if (operands == Operands::tf32) return same_bits<float>(((const uint32_t *)memory)[at] >> 13 << 13);
    const uint32_t bits = ((const uint16_t *)memory)[at];
    return operands == Operands::float16 ? tk_from_float16(bits) : same_bits<float>(bits << 16);
}

/* Tensor cores cut their sums off. This is a model of that, and not exact to the bit. */
void add_towards_zero(float &sum, double product) {
    sum = (float)same_bits<double>(same_bits<uint64_t>(sum + product) >> 29 << 29);
}

/* Each four lanes hold two rows, and each of them two neighbouring columns of eight. */
int row_of_sum(int lane, int at) { return lane / 4 + at / 2 % 2 * 8; }
int column_of_sum(int lane, int at) { return at / 4 * 8 + lane % 4 * 2 + at % 2; }

template <Operands operands> void multiply(Fibre *warp) {
    constexpr int per_word = operands == Operands::tf32 ? 1 : 2, depth = 8 * per_word;
    double a[16][depth], b[depth][8], products[16][8] = {};
    for (int lane = 0; lane < WARP; lane++)
        for (int word = 0; word < 4; word++)
            for (int part = 0; part < per_word; part++) {
                const int at = word * per_word + part, near = lane % 4 * per_word + part;
                a[lane / 4 + word % 2 * 8][near + word / 2 * depth / 2] = element_of(operands, warp[lane].a, at);
                if (word < 2) b[near + word * depth / 2][lane / 4] = element_of(operands, warp[lane].b, at);
            }
    for (int row = 0; row < 16; row++)
        for (int k = 0; k < depth; k++)
            for (int column = 0; column < 8; column++) products[row][column] += a[row][k] * b[k][column];
    for (int lane = 0; lane < WARP; lane++)
        for (int at = 0; at < 4; at++)
            add_towards_zero(((float *)warp[lane].result)[at], products[row_of_sum(lane, at)][column_of_sum(lane, at)]);
}

/* The hardware shuffles pieces by bits of their address, so the lines must start at a multiple of 1024. */
float in_lines(Operands operands, const char *start, int row, int k) {
    const size_t plain = start - tk_shared + row * LINE + k * 2, shuffled = plain ^ (plain / LINE % 8 * PIECE);
    require_shared_piece(tk_shared + shuffled / PIECE * PIECE);
    return element_of(operands, tk_shared + shuffled, 0);
}

void finish(const Product &product, int thread) {
    for (int at = 0; at < product.columns / 2; at++) {
        const int row = thread / WARP % 4 * 16 + row_of_sum(thread % WARP, at), column = column_of_sum(thread % WARP, at);
        double total = 0;
        for (int k = 0; k < 16; k++)
            total += (double)in_lines(product.operands, product.a, row, k) * in_lines(product.operands, product.b, column, k);
        add_towards_zero(product.sums[at], total);
    }
}

void land_box(const Box &box) {
    const EmulatedMatrix &matrix = *box.from;
    for (size_t at = 0; at < matrix.box_rows * LINE; at += PIECE) {
        const size_t row = box.row + at / LINE, along = box.depth * matrix.element_bytes + at % LINE;
        const size_t plain = box.to - tk_shared + at;
        char *const to = tk_shared + (plain ^ (plain / LINE % 8 * PIECE));
        if (row < matrix.rows && along < matrix.depth * matrix.element_bytes) memcpy(to, matrix.start + row * matrix.pitch_bytes + along, PIECE);
        else memset(to, 0, PIECE);
    }
}

Counter &counter_at(int64_t *place) {
    if (!counters.count(place)) give_up("a counter that has not been set up");
    return counters[place];
}

template <class Work, class Land> void land(Groups<Work> &groups, size_t left, Land each) {
    for (; groups.size() > left + 1; groups.pop_front())
        for (const Work &work : groups.front()) each(work);
}

}  // namespace

void *emulated_run(size_t bytes, void *first) {
    if ((uintptr_t)first % std::min<size_t>(bytes, PIECE)) give_up("misaligned address");
    return first;
}

void tk_barrier() { pause_as(Waiting::at_barrier); }

uint64_t emulated_shuffle(int distance, uint64_t bits) {
    own().word = bits, own().answer = distance;
    with_the_warp([](Fibre *warp) {
        for (int lane = 0; lane < WARP; lane++) warp[lane].answer = warp[lane ^ warp[lane].answer].word;
    });
    return own().answer;
}

void tk_copy_piece(void *to, const void *from, bool exists) {
    require_shared_piece(to), require_piece(from);
    if ((uintptr_t)from - (uintptr_t)tk_shared < shared_size) give_up("a copy from shared memory");
    memset(to, 0xff, PIECE);
    own().copies.back().push_back({to, from, exists});
}

void tk_commit_copies() { own().copies.emplace_back(); }

void tk_wait_for_copies(int groups_left) {
    land(own().copies, groups_left, [](const Copy &copy) { copy.exists ? memcpy(copy.to, copy.from, PIECE) : memset(copy.to, 0, PIECE); });
}

void tk_count_boxes(int64_t *counter, int boxes) { counters[counter] = {size_t(boxes)}; }

void tk_copy_box(void *to, const EmulatedMatrix *map, int row, int depth, int bytes, int64_t *counter) {
    require_shared_piece(to), require_shared_piece((char *)to + bytes - PIECE);
    if (((char *)to - tk_shared) % (8 * LINE) || size_t(bytes) != map->box_rows * LINE) give_up("a box that does not fit");
    memset(to, 0xff, bytes);
    counter_at(counter).coming.push_back({(char *)to, map, uint64_t(row), uint64_t(depth)});
}

void tk_wait_for_boxes(int64_t *place, int parity_of_round) {
    Counter &counter = counter_at(place);
    if (counter.round % 2 != parity_of_round) return;
    if (counter.coming.size() != counter.boxes) give_up("a wait for other boxes than are coming");
    for (const Box &box : counter.coming) land_box(box);
    counter.coming.clear(), counter.round++;
}

void tk_load_fragments(int32_t *words, const void *piece) {
    require_shared_piece(piece);
    own().result = words, own().a = piece;
    with_the_warp([](Fibre *warp) {
        for (int lane = 0; lane < WARP; lane++)
            for (int matrix = 0; matrix < 4; matrix++)
                ((int32_t *)warp[lane].result)[matrix] = ((const int32_t *)warp[matrix * 8 + lane / 4].a)[lane % 4];
    });
}

void tk_load_turned_fragments(int32_t *words, const void *piece) {
    require_shared_piece(piece);
    own().result = words, own().a = piece;
    with_the_warp([](Fibre *warp) {
        for (int lane = 0; lane < WARP; lane++)
            for (int at = 0; at < 8; at++)
                ((uint16_t *)warp[lane].result)[at] = ((const uint16_t *)warp[at / 2 * 8 + lane % 4 * 2 + at % 2].a)[lane / 4];
    });
}

void emulated_multiply(Operands operands, float *sums, const int32_t *a, const int32_t *b) {
    static constexpr void (*ways[])(Fibre *) = {multiply<Operands::tf32>, multiply<Operands::float16>, multiply<Operands::bfloat16>};
    own().result = sums, own().a = a, own().b = b;
    with_the_warp(ways[(int)operands]);
}

void emulated_warpgroup(Operands operands, int columns, float *sums, const void *a, const void *b) {
    own().products.back().push_back({operands, columns, sums, (const char *)a, (const char *)b});
}

void tk_wait_for_warpgroup(int groups_left) {
    land(own().products, groups_left, [](const Product &product) { finish(product, emulated_thread); });
}

void tk_commit_warpgroup() { own().products.emplace_back(); }

int32_t tk_to_float16(float x) { return same_bits<uint16_t>((_Float16)x); }
float tk_from_float16(int32_t bits) { return same_bits<_Float16>((uint16_t)bits); }

int32_t tk_to_bfloat16(float x) {
    const uint32_t bits = same_bits<uint32_t>(x);
    return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

int32_t tk_round_to_tf32(int32_t bits) { return isfinite(same_bits<float>(bits)) ? (bits + 0x1000) & ~0x1fff : bits; }

const char *emulated_launch(const EmulatedKernel &kernel, const uint64_t *words, int blocks, int threads, int shared_bytes, bool backwards) {
    static char *const memory = (char *)mmap(0, 2 * MOST_SHARED, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    static const int is_usable = !mprotect(memory, MOST_SHARED, PROT_READ | PROT_WRITE);
    struct sigaction catching = {}, before[2];
    catching.sa_handler = [](int number) { give_up(number == SIGSEGV ? "an illegal memory access" : "a division by zero"); };
    sigaction(SIGSEGV, &catching, before), sigaction(SIGFPE, &catching, before + 1);
    problem = is_usable ? nullptr : "no shared memory", running = &kernel, parameters = words;
    shared_size = shared_bytes, tk_shared = memory + MOST_SHARED - shared_bytes;
    if (!sigsetjmp(after_bad_access, 1))
        for (int turn = 0; turn < blocks; turn++) {
            emulated_block = backwards ? blocks - 1 - turn : turn;
            run_block(threads, backwards);
        }
    sigaction(SIGSEGV, before, nullptr), sigaction(SIGFPE, before + 1, nullptr);
    return problem;
}
