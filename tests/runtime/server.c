/* Four callers share workers. Then a run that would never end is stopped, and one is seeded. */
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "model.h"

enum { CALLERS = 4, THREADS = 3, SIDE = 128 };

static model_workers workers;
static float x[SIDE][SIDE];

typedef struct {
    _Alignas(64) char workspace[MODEL_WORKSPACE_BYTES(THREADS)];
    model_context context;
    float y[SIDE][SIDE], noise;
    pthread_t thread;
} caller;

static int run(caller *each, int64_t trips) {
    const model_inputs inputs = {.x.data = x[0], .trips.data = &trips};
    model_outputs outputs = {.y.data = each->y[0], .noise.data = &each->noise};
    return model_run(&each->context, &inputs, &outputs);
}

static void *serve(void *each) {
    for (int request = 0; request < 50; request++) assert(!run(each, 2));
    return NULL;
}

static int is_asked_again(void *count) {
    return ++*(int *)count > 1;
}

int main(void) {
    static caller callers[CALLERS];
    int questions = 0;
    for (int at = 0; at < SIDE; at++) x[at][at] = 1;
    for (caller *each = callers; each < callers + CALLERS; each++) {
        const model_config config = {
            .workspace = each->workspace, .workspace_bytes = sizeof each->workspace, .threads = THREADS};
        assert(!model_init(&each->context, &config));
        model_share_workers(&each->context, &workers);
        pthread_create(&each->thread, NULL, serve, each);
    }
    for (int at = 0; at < CALLERS; at++) pthread_join(callers[at].thread, NULL);
    for (int at = 1; at < CALLERS; at++) assert(!memcmp(callers[0].y, callers[at].y, sizeof x));
    assert(callers[0].noise != callers[1].noise || callers[0].noise != callers[2].noise);

    model_seed(&callers->context, 7);
    model_stop_when(&callers->context, is_asked_again, &questions);
    assert(run(callers, INT64_C(1) << 40) == MODEL_STATUS_STOPPED && questions == 2);
    model_stop_when(&callers->context, NULL, NULL);
    assert(!run(callers, 2));
    fwrite(callers->y, sizeof x, 1, stdout);
    fwrite(&callers->noise, sizeof(float), 1, stdout);

    for (int at = 0; at < CALLERS; at++) model_release(&callers[at].context);
    model_end_workers(&workers);
}
