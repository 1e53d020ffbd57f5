/* Greedy decoding with a saved generator whose name is "model". It reads and writes token ids.
   cc -I FOLDER generate.c -L FOLDER -lmodel -o generate
   ./generate FOLDER/model.weights COUNT TOKEN... */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"
#include "weights.h"

static model_context context;

static void fail(const char *why) {
    fprintf(stderr, "%s\n", why);
    exit(1);
}

/* The workspace holds the cache, so nothing else may use it between calls. */
static void start(const char *weights_file) {
    model_config config = {.threads = 2, .weight_bytes = MODEL_WEIGHT_BYTES};
    config.weights = read_weights(weights_file, MODEL_WEIGHT_BYTES);
    config.workspace_bytes = model_workspace_bytes(NULL, config.threads);
    config.workspace = malloc(config.workspace_bytes);
    if (model_init(&context, &config)) fail(context.error);
}

/* Puts a token at a position, in place of all from there on, and gives the likeliest next one. */
static int64_t step(int64_t token, int64_t position) {
    static float logits[MODEL_OUTPUT_LOGITS_COUNT];
    const model_inputs inputs = {.tokens = {&token, {1}}, .position = {&position}};
    model_outputs outputs = {.logits = {logits}};
    size_t best = 0;
    if (model_run(&context, &inputs, &outputs)) fail(context.error);
    for (size_t at = 1; at < MODEL_OUTPUT_LOGITS_COUNT; at++)
        if (logits[at] > logits[best]) best = at;
    return (int64_t)best;
}

int main(int count, char **words) {
    int64_t position = 0, next = 0;
    if (count < 4) fail("usage: generate WEIGHTS COUNT TOKEN...");
    start(words[1]);
    for (int at = 3; at < count; at++) next = step(atoll(words[at]), position++);
    for (int left = atoi(words[2]); left > 0; left--) {
        printf("%lld\n", (long long)next);
        if (left > 1) next = step(next, position++);
    }
    model_release(&context);
    return 0;
}
