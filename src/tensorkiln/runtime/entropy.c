/* Unless it was given a seed, a context draws one in each process that runs it. */
#include <time.h>
#if defined(__unix__) || defined(__APPLE__)
#include <unistd.h>
#define TK_PROCESS() getpid()
#else
#define TK_PROCESS() 1
#endif
#if defined(__linux__) || defined(__APPLE__) || defined(__wasi__)
int getentropy(void *, size_t);
#define TK_ENTROPY(seed) ((void)!getentropy(seed, sizeof *(seed)))
#elif defined(_WIN32)
int rand_s(unsigned *);
#define TK_ENTROPY(seed) ((void)rand_s((unsigned *)(seed)))
#else
#define TK_ENTROPY(seed) ((void)0)
#endif

static void tk_gather_entropy(tk_model *model) {
    if (model->seeded_in == TK_EVERY_PROCESS || model->seeded_in == TK_PROCESS()) return;
    model->seeded_in = TK_PROCESS();
    model->seed = (uint64_t)time(NULL) << 32 ^ (uint64_t)model->seeded_in << 16 ^ (uintptr_t)model;
    TK_ENTROPY(&model->seed);
}
