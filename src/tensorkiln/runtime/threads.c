/* The thread pool. Workers start with the first parallel kernel, and each caller works too. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <unistd.h>

#define TK_SPIN_NANOSECONDS 1000000
#define TK_GATES 8

#define TK_LOAD(place) __atomic_load_n(place, __ATOMIC_SEQ_CST)
#define TK_STORE(place, value) __atomic_store_n(place, value, __ATOMIC_SEQ_CST)
#define TK_ADD(place, amount) __atomic_add_fetch(place, amount, __ATOMIC_SEQ_CST)
#define TK_SWAP(place, expected, value) \
    __atomic_compare_exchange_n(place, expected, value, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)

/* Each worker has a run of neighbouring tasks, which it takes from the front. One that has
   finished takes from the back of the others'. A run is its end << 32 | its start. */
typedef struct {
    tk_model *model;
    const tk_call *call;
    int workers, fault;
    struct __attribute__((aligned(64))) { uint64_t run; } shares[TK_MAX_THREADS];
} tk_job;

/* A caller takes a gate to offer its job. A worker enters only while that is open, so the caller
   never waits for one that is asleep or has lost its CPU. */
typedef struct {
    tk_job *job;
    uint32_t inside; /* how many workers are, | TK_OPEN */
} tk_gate;

#define TK_OPEN ((uint32_t)1 << 31)

typedef struct __attribute__((may_alias)) {
    uint32_t offers; /* how many there have been */
    int sleepers, is_closing;
    pid_t process; /* that of the threads; negative while a thread of it sets the pool up */
    tk_gate gates[TK_GATES];
    int numbered, started;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    pthread_t threads[TK_MAX_THREADS];
} tk_pool;

_Static_assert(sizeof(tk_pool) <= sizeof(tk_pool_memory), "the header must leave room for the pool");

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
    const tk_mode mode = tk_set_mode();
    char *scratch = call->scratch;
    int64_t previous = -1;
    tk_matrix_state theirs;
    tk_keep_matrix_state(&theirs);
    if (worker && scratch)
        scratch = call->spare ? call->spare + (worker - 1) * call->stride : scratch + worker * call->stride;
    for (int turn = 0; turn < job->workers; turn++) {
        uint64_t *share = &job->shares[(worker + turn) % job->workers].run;
        for (int64_t task; !TK_LOAD(&job->fault) && (task = tk_take_task(share, turn == 0)) >= 0; previous = task) {
            int fault = call->kernel(call->buffers, call->sizes, task, previous, scratch);
            if (!worker && tk_is_told_to_stop(job->model)) fault = TK_STOPPED;
            if (fault) TK_STORE(&job->fault, fault);
        }
    }
    tk_restore_matrix_state(&theirs);
    tk_restore_mode(mode);
}

static void tk_relax(unsigned spins) {
    if (spins % 256 == 0) sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static uint32_t tk_await_offer(tk_pool *pool, uint32_t seen) {
    const int64_t bedtime = tk_nanoseconds(CLOCK_MONOTONIC) + TK_SPIN_NANOSECONDS;
    uint32_t offers;
    for (unsigned spins = 1; spins % 64 || tk_nanoseconds(CLOCK_MONOTONIC) < bedtime; spins++) {
        if ((offers = TK_LOAD(&pool->offers)) != seen) return offers;
        tk_relax(spins);
    }
    pthread_mutex_lock(&pool->lock);
    TK_ADD(&pool->sleepers, 1);
    while ((offers = TK_LOAD(&pool->offers)) == seen) pthread_cond_wait(&pool->wake, &pool->lock);
    TK_ADD(&pool->sleepers, -1);
    pthread_mutex_unlock(&pool->lock);
    return offers;
}

static void tk_help(tk_gate *gate, int worker) {
    uint32_t inside = TK_LOAD(&gate->inside);
    while (inside & TK_OPEN && !TK_SWAP(&gate->inside, &inside, inside + 1)) continue;
    if (!(inside & TK_OPEN)) return;
    tk_job *job = TK_LOAD(&gate->job);
    if (worker < job->workers) tk_work(job, worker);
    TK_ADD(&gate->inside, -1);
}

/* Each worker tries the gates in an order of its own, so that callers get even shares of them. */
static void *tk_serve(void *argument) {
    tk_pool *pool = argument;
    const int worker = TK_ADD(&pool->numbered, 1);
    for (uint32_t seen = 0;;) {
        seen = tk_await_offer(pool, seen);
        if (TK_LOAD(&pool->is_closing)) return NULL;
        for (int turn = 0; turn < TK_GATES; turn++)
            tk_help(&pool->gates[turn ^ (worker - 1) % TK_GATES], worker);
    }
}

static void tk_announce(tk_pool *pool) {
    TK_ADD(&pool->offers, 1);
    if (!TK_LOAD(&pool->sleepers)) return;
    pthread_mutex_lock(&pool->lock);
    pthread_cond_broadcast(&pool->wake);
    pthread_mutex_unlock(&pool->lock);
}

/* Gives null if so many callers are at work that all gates are taken. */
static tk_gate *tk_open_gate(tk_pool *pool, tk_job *job) {
    for (tk_gate *gate = pool->gates; gate < pool->gates + TK_GATES; gate++) {
        tk_job *none = NULL;
        if (!TK_SWAP(&gate->job, &none, job)) continue;
        TK_STORE(&gate->inside, TK_OPEN);
        tk_announce(pool);
        return gate;
    }
    return NULL;
}

static void tk_close_gate(tk_gate *gate) {
    TK_ADD(&gate->inside, -TK_OPEN);
    for (unsigned spins = 1; TK_LOAD(&gate->inside); spins++) tk_relax(spins);
    __atomic_store_n(&gate->job, NULL, __ATOMIC_RELEASE);
}

/* If the system refuses a thread, the others take over its share. Signals stay with the host. */
static void tk_start_threads(tk_pool *pool, int count) {
    pid_t none = 0;
    if (!TK_SWAP(&pool->process, &none, -getpid())) return;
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
    TK_STORE(&pool->process, getpid());
}

static void tk_clear_pool(tk_pool *pool) {
    pool->offers = 0, pool->sleepers = pool->is_closing = pool->numbered = pool->started = 0;
    memset(pool->gates, 0, sizeof pool->gates);
    TK_STORE(&pool->process, 0);
}

static void tk_forget_threads_after_fork(tk_pool_memory *memory) {
    tk_pool *pool = (tk_pool *)memory;
    pid_t owner = TK_LOAD(&pool->process);
    if (owner && owner != getpid() && owner != -getpid() && TK_SWAP(&pool->process, &owner, -getpid()))
        tk_clear_pool(pool);
}

static void tk_end_threads(tk_pool_memory *memory) {
    tk_pool *pool = (tk_pool *)memory;
    tk_forget_threads_after_fork(memory);
    if (!pool->process) return;
    TK_STORE(&pool->is_closing, 1);
    tk_announce(pool);
    while (pool->started) pthread_join(pool->threads[--pool->started], NULL);
    pthread_cond_destroy(&pool->wake);
    pthread_mutex_destroy(&pool->lock);
    tk_clear_pool(pool);
}

static __attribute__((noinline, unused)) int tk_launch(tk_model *model, const tk_call *call, int is_large) {
    tk_pool *pool = (tk_pool *)model->workers;
    const int workers = model->config.threads;
    const int64_t tasks = call->tasks;
    tk_job job;
    if (!is_large || workers < 2 || tasks < 2 || tasks >> 32) return tk_serially(model, call);
    job.model = model, job.call = call, job.workers = workers, job.fault = 0;
    for (int at = 0; at < workers; at++)
        job.shares[at].run = (uint64_t)(tasks * (at + 1) / workers) << 32 | tasks * at / workers;
    if (model->config.parallel_for) {
        model->config.parallel_for(model->config.user, tk_work, &job, workers);
        return job.fault;
    }
    if (!TK_LOAD(&pool->process)) tk_start_threads(pool, workers - 1);
    tk_gate *gate = TK_LOAD(&pool->process) > 0 ? tk_open_gate(pool, &job) : NULL;
    tk_work(&job, 0);
    if (gate) tk_close_gate(gate);
    return job.fault;
}
