/* A run asks whether to stop only now and then, since the answer may be slow to come. */
#include <time.h>

#define TK_BETWEEN_QUESTIONS 50000000
#ifdef __linux__
#define TK_TIME(model) tk_nanoseconds(CLOCK_MONOTONIC_COARSE)
#else
#define TK_TIME(model) tk_nanoseconds(CLOCK_MONOTONIC)
#endif

static int64_t tk_nanoseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}
