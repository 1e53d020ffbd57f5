/* The thread pool. Workers start with the first parallel kernel, and the caller works too. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

#define TK_SPIN_NANOSECONDS 1000000

#define TK_LOAD(place) __atomic_load_n(place, __ATOMIC_SEQ_CST)
#define TK_STORE(place, value) __atomic_store_n(place, value, __ATOMIC_SEQ_CST)
#define TK_ADD(place, amount) __atomic_add_fetch(place, amount, __ATOMIC_SEQ_CST)
#define TK_SWAP(place, expected, value) \
    __atomic_compare_exchange_n(place, expected, value, 1, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)

/* Each worker has a run of neighbouring tasks, which it takes from the front. One that has
   finished takes from the back of the others'. A run is its end << 32 | its start. */
typedef struct {
    const tk_call *call;
    int workers, fault;
    struct __attribute__((aligned(64))) { uint64_t run; } shares[TK_MAX_THREADS];
} tk_job;

/* The gate is a job's number << 32 | TK_OPEN | how many workers are inside. A worker enters only
   while it is open, so the caller never waits for one that is asleep or has lost its CPU. */
#define TK_OPEN ((uint64_t)1 << 31)
#define TK_NEXT_JOB ((uint64_t)1 << 32)

typedef struct __attribute__((may_alias)) {
    uint64_t gate;
    tk_job *job;
    int sleepers, numbered, started;
    pid_t process;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    pthread_t threads[TK_MAX_THREADS];
} tk_pool;

_Static_assert(sizeof(tk_pool) <= sizeof((tk_model *)0)->pool, "the context must hold the pool");

static int64_t tk_take_task(uint64_t *share, int from_front) {
    uint64_t run = TK_LOAD(share);
    while ((uint32_t)run < run >> 32)
        if (TK_SWAP(share, &run, from_front ? run + 1 : run - ((uint64_t)1 << 32)))
            return from_front ? (uint32_t)run : (int64_t)(run >> 32) - 1;
    return -1;
}

static void tk_work(void *argument, int worker) {
    tk_job *job = argument;
    const tk_call *call = job->call;
    char *scratch = call->scratch;
    int64_t previous = -1;
    if (worker && scratch)
        scratch = call->spare ? call->spare + (worker - 1) * call->stride : scratch + worker * call->stride;
    for (int turn = 0; turn < job->workers; turn++) {
        uint64_t *share = &job->shares[(worker + turn) % job->workers].run;
        for (int64_t task; (task = tk_take_task(share, turn == 0)) >= 0; previous = task) {
            int fault = call->kernel(call->buffers, call->sizes, task, previous, scratch);
            if (fault) TK_STORE(&job->fault, fault);
        }
    }
}

static void tk_relax(unsigned spins) {
    if (spins % 256 == 0) sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static int64_t tk_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static uint64_t tk_await_job(tk_pool *pool, uint64_t seen) {
    const int64_t bedtime = tk_nanoseconds() + TK_SPIN_NANOSECONDS;
    uint64_t gate;
    for (unsigned spins = 1; spins % 64 || tk_nanoseconds() < bedtime; spins++) {
        if ((gate = TK_LOAD(&pool->gate)) >> 32 != seen) return gate;
        tk_relax(spins);
    }
    pthread_mutex_lock(&pool->lock);
    TK_ADD(&pool->sleepers, 1);
    while ((gate = TK_LOAD(&pool->gate)) >> 32 == seen) pthread_cond_wait(&pool->wake, &pool->lock);
    TK_ADD(&pool->sleepers, -1);
    pthread_mutex_unlock(&pool->lock);
    return gate;
}

static void *tk_serve(void *argument) {
    tk_pool *pool = argument;
    const int worker = TK_ADD(&pool->numbered, 1);
    for (uint64_t gate = 0;;) {
        gate = tk_await_job(pool, gate >> 32);
        while (gate & TK_OPEN && !TK_SWAP(&pool->gate, &gate, gate + 1)) continue;
        if (!(gate & TK_OPEN)) continue;
        if (!pool->job) return NULL;
        tk_work(pool->job, worker);
        TK_ADD(&pool->gate, -1);
    }
}

/* A null job sends the workers home. */
static void tk_open_gate(tk_pool *pool, tk_job *job) {
    pool->job = job;
    TK_ADD(&pool->gate, TK_NEXT_JOB | TK_OPEN);
    if (!TK_LOAD(&pool->sleepers)) return;
    pthread_mutex_lock(&pool->lock);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
}

static void tk_close_gate(tk_pool *pool) {
    TK_ADD(&pool->gate, -TK_OPEN);
    for (unsigned spins = 1; (uint32_t)TK_LOAD(&pool->gate); spins++) tk_relax(spins);
}

/* If the system refuses a thread, the others take over its share. Signals stay with the host. */
static void tk_start_threads(tk_pool *pool, int count) {
    pool->process = getpid();
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wake, NULL);
#ifndef _WIN32
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
#endif
    while (pool->started < count && !pthread_create(&pool->threads[pool->started], NULL, tk_serve, pool))
        pool->started++;
#ifndef _WIN32
    pthread_sigmask(SIG_SETMASK, &before, NULL);
#endif
}

static void tk_forget_threads_after_fork(tk_model *model) {
    tk_pool *pool = (tk_pool *)model->pool;
    if (pool->process && pool->process != getpid()) memset(pool, 0, sizeof *pool);
}

static void tk_stop_threads(tk_model *model) {
    tk_pool *pool = (tk_pool *)model->pool;
    tk_forget_threads_after_fork(model);
    if (!pool->process) return;
    tk_open_gate(pool, NULL);
    while (pool->started) pthread_join(pool->threads[--pool->started], NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
    memset(pool, 0, sizeof *pool);
}

static __attribute__((noinline, unused)) int tk_launch(tk_model *model, const tk_call *call, int is_large) {
    tk_pool *pool = (tk_pool *)model->pool;
    const int workers = model->config.threads;
    const int64_t tasks = call->tasks;
    tk_job job;
    if (!is_large || workers < 2 || tasks < 2 || tasks >> 32) return tk_serially(call);
    job.call = call, job.workers = workers, job.fault = 0;
    for (int at = 0; at < workers; at++)
        job.shares[at].run = (uint64_t)(tasks * (at + 1) / workers) << 32 | tasks * at / workers;
    if (model->config.parallel_for) {
        model->config.parallel_for(model->config.user, tk_work, &job, workers);
        return job.fault;
    }
    if (!pool->process) tk_start_threads(pool, workers - 1);
    tk_open_gate(pool, &job);
    tk_work(&job, 0);
    tk_close_gate(pool);
    return job.fault;
}
