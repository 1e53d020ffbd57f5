/* The model "stored", compiled by tensorkiln for the target generic. */
#ifndef STORED_MODEL_H
#define STORED_MODEL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define STORED_WEIGHT_BYTES ((size_t)88)
#define STORED_MAX_THREADS 1
#define STORED_WORKSPACE_BYTES(threads) \
    ((size_t)0 + 0 * (size_t)((threads) > 1 ? (threads) - 1 : 0))
#define STORED_POOL_COUNT 0
#define STORED_INPUT_C_COUNT 1
#define STORED_INPUT_C_BYTES 1

enum {
    STORED_STATUS_OK = 0,
    STORED_STATUS_BAD_CONFIG = 1, /* the workspace or the weights do not fit this model */
    STORED_STATUS_BAD_INPUT = 2,  /* a pointer is null or overlaps, or a size does not fit */
    STORED_STATUS_BAD_DATA = 3,   /* a value does not fit, such as an index that is out of range */
    STORED_STATUS_NO_MEMORY = 4,  /* an allocation failed */
    STORED_STATUS_BAD_CPU = 5,    /* this CPU lacks an instruction set */
    STORED_STATUS_STOPPED = 6     /* see stored_stop_when */
};

/* The model's symbolic sizes. */
typedef struct {
    int64_t n;
} stored_dims;

/* Tensors are dense and row-major. A size that the model fixes may be left 0 in `shape`. */
typedef struct {
    struct { const float *data; int64_t shape[2]; } x; /* x: float32[n, 3] */
    struct { const uint8_t *data; } c; /* c: bool[] */
} stored_inputs;

/* The caller points `data` at memory that overlaps no other tensor, and a run fills in `shape`.
   For an output that is marked "allocated", a run sets `data` too. */
typedef struct {
    struct { float *data; int64_t shape[2]; } y; /* y: float32[n, 2] */
    struct { int64_t *data; int64_t shape[2]; } places; /* places: int64[2, size#2], allocated */
} stored_outputs;

/* Zero the whole struct first: later versions add fields. */
typedef struct {
    /* Aligned to 8 bytes at least; 64 is fastest. Where its size depends on the inputs it may be
       null, and is then allocated as needed. */
    void *workspace;
    size_t workspace_bytes;
    /* The contents of stored.weights, aligned likewise. Null where they are built in. */
    const void *weights;
    size_t weight_bytes;
    int threads; /* 0 means 1 */
    /* Optional, in place of the model's own threads. Must call work(job, worker) once for each
       worker below `workers`, in any order or at once, and return when all calls have. */
    void (*parallel_for)(void *user, void (*work)(void *job, int worker), void *job, int workers);
    void *user;
    /* Optional, in place of malloc and free. Only sizes that could not be planned use them. */
    void *(*allocate)(void *user, size_t bytes);
    void (*deallocate)(void *user, void *memory);
    /* Optional, in place of `workspace` on one thread: a pointer for each of STORED_POOL_COUNT pools.
       The array must outlive the context. */
    void *const *pools;
} stored_config;

/* Threads for several contexts to share. Zero it first, and do not move it while it is in use. */
typedef struct { uint64_t words[1]; } stored_workers;

/* Holds all state. It serves one call at a time, and must not move between init and release. */
typedef struct {
    const char *error; /* after a failure, what went wrong */
    stored_config config;
    struct stored_block { char *data; size_t capacity; } own_workspace;
    int (*should_stop)(void *user);
    void *stop_user;
    stored_workers *workers, own_workers;
    int64_t asked_at, ticks, seeded_in;
    uint64_t seed;
    int64_t draws;
    uint64_t state[1];
} stored_context;

/* Both return a status. A failed run leaves the context usable, and its state as it was. */
int stored_init(stored_context *context, const stored_config *config);
int stored_run(stored_context *context, const stored_inputs *inputs, stored_outputs *outputs);

/* Ends the context's own threads. The workspace and the weights remain the caller's. */
void stored_release(stored_context *context);

/* After init, makes the context use these threads. Contexts that share them may run at once. */
void stored_share_workers(stored_context *context, stored_workers *workers);

/* Ends shared threads, once no context is running. */
void stored_end_workers(stored_workers *workers);

/* After init, makes long runs ask this function now and then, and end with STORED_STATUS_STOPPED
   if it gives anything but 0. Null turns that off. */
void stored_stop_when(stored_context *context, int (*should_stop)(void *user), void *user);

/* After init, seeds the random operators that have no seed in the model. */
void stored_seed(stored_context *context, uint64_t seed);

/* Checks the inputs' shapes and fills in the outputs', with -1 for a size that depends on data. */
int stored_output_shapes(stored_context *context, const stored_inputs *inputs, stored_outputs *outputs);

/* Frees the outputs that a successful run allocated. */
void stored_free_outputs(stored_context *context, stored_outputs *outputs);

/* Gives the variables their first values, and starts the random operators' sequences again. */
void stored_reset(stored_context *context);

/* After parameters in a writable copy of the weights were replaced, updates what follows from them. */
int stored_prepare(stored_context *context, void *weights);

/* `dims` may be null where STORED_WORKSPACE_BYTES is defined. Gives SIZE_MAX for sizes that do not fit. */
size_t stored_workspace_bytes(const stored_dims *dims, int threads);

/* sizeof(stored_context), for bindings to other languages. */
size_t stored_context_bytes(void);

#ifdef __cplusplus
}
#endif

#endif
