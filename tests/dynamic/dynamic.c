#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

static int allowed, held;

static void *allocate(void *user, size_t bytes) {
    assert(user == &held);
    return allowed-- > 0 ? held++, malloc(bytes) : NULL;
}

static void deallocate(void *user, void *memory) {
    --*(int *)user;
    free(memory);
}

int main(void) {
    static uint64_t weights[MODEL_WEIGHT_BYTES / 8];
    const float x[] = {0, 1, 2, 3, 4, 5};
    const int64_t repeats = 2, huge = (int64_t)1 << 40;
    const model_dims small = {2, 3}, overflowing = {(int64_t)1 << 40, (int64_t)1 << 40}, negative = {-1, 3};
    float shares[4];
    model_inputs inputs = {{x, {2, 3}}, {&repeats, {1}}};
    model_outputs outputs = {{shares, {0}}, {NULL, {0}}};
    model_config config = {0};
    model_context context;
    int status, failures = 0;

    assert(fread(weights, sizeof weights, 1, fopen("model.weights", "rb")) == 1);
    config.weights = weights, config.weight_bytes = sizeof weights, config.user = &held;
    config.allocate = allocate, config.deallocate = deallocate;
    assert(model_init(&context, &config) == MODEL_STATUS_OK);

    assert(model_output_shapes(&context, &inputs, &outputs) == MODEL_STATUS_OK);
    assert(outputs.shares.shape[0] == 2 && outputs.shares.shape[1] == 2 && outputs.sums.shape[0] == -1);
    assert(model_workspace_bytes(&overflowing, 1) == SIZE_MAX && model_workspace_bytes(&negative, 1) == SIZE_MAX);
    inputs.x.shape[0] = inputs.x.shape[1] = huge;
    assert(model_run(&context, &inputs, &outputs) == MODEL_STATUS_BAD_INPUT && strstr(context.error, "too large"));
    inputs.x.shape[0] = 2, inputs.x.shape[1] = 3;

    /* Each allocation fails in its turn, and nothing leaks. */
    while (allowed = failures, (status = model_run(&context, &inputs, &outputs))) {
        assert(status == MODEL_STATUS_NO_MEMORY);
        model_release(&context);
        assert(held == 0 && !model_init(&context, &config));
        failures++;
    }
    assert(failures >= 2);
    model_free_outputs(&context, &outputs);
    model_release(&context);
    assert(held == 0);

    config.workspace_bytes = model_workspace_bytes(&small, 1);
    config.workspace = malloc(config.workspace_bytes);
    assert(model_init(&context, &config) == MODEL_STATUS_OK);
    inputs.x.shape[0] = 1000;
    assert(model_run(&context, &inputs, &outputs) == MODEL_STATUS_BAD_CONFIG);
    inputs.x.shape[0] = 2, allowed = 100;
    assert(model_run(&context, &inputs, &outputs) == MODEL_STATUS_OK && held == 1);
    for (int at = 0; at < outputs.sums.shape[0]; at++) printf("%g\n", outputs.sums.data[at]);
    return 0;
}
