#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "one.h"
#include "two.h"

enum { SIZE = 64 * 96, GUARD = 64 };

static void *read_file(const char *path, size_t size) {
    void *data = malloc(size);
    assert(fread(data, size, 1, fopen(path, "rb")) == 1);
    return data;
}

static void backwards(void *user, void (*work)(void *, int), void *job, int workers) {
    ++*(int *)user;
    while (workers--) work(job, workers);
}

int main(void) {
    static float x[SIZE] = {[SIZE - 1] = 1}, y[SIZE + 1] = {[SIZE] = 42};
    const size_t room = one_workspace_bytes(NULL, 3);
    char *workspace = memset(malloc(room + GUARD), 0x55, room + GUARD);
    int delegated = 0;

    one_context one;
    one_config config = {workspace, room - 1, read_file("one/one.weights", ONE_WEIGHT_BYTES),
                         ONE_WEIGHT_BYTES, 3, backwards, &delegated};
    one_inputs inputs = {{x, {64, 95}}};
    one_outputs outputs = {{y, {0}}};
    assert(one_init(&one, &config) == ONE_STATUS_BAD_CONFIG && strstr(one.error, "workspace"));
    assert(one_run(&one, &inputs, &outputs) == ONE_STATUS_BAD_CONFIG);
    config.workspace_bytes = room;
    assert(one_init(&one, &config) == ONE_STATUS_OK);
    assert(one_run(&one, &inputs, &outputs) == ONE_STATUS_BAD_INPUT && strstr(one.error, "[64, 96]"));
    assert(one_run(&one, &(one_inputs){{NULL, {0}}}, &outputs) == ONE_STATUS_BAD_INPUT);
    inputs.x.shape[1] = 96;
    assert(one_run(&one, &inputs, &(one_outputs){{x + 1, {0}}}) && strstr(one.error, "overlaps"));
    assert(one_run(&one, &inputs, &outputs) == ONE_STATUS_OK);
    assert(outputs.y.shape[0] == 64 && outputs.y.shape[1] == 96);
    assert((delegated > 0) == (ONE_MAX_THREADS > 1));
    printf("%.9f\n", y[SIZE - 1]);
    one_release(&one);

    two_context two;
    assert(!two_init(&two, &(two_config){workspace, room, read_file("two/two.weights", TWO_WEIGHT_BYTES),
                                         TWO_WEIGHT_BYTES, 3, NULL, NULL}));
    assert(!two_run(&two, &(two_inputs){{x, {0}}}, &(two_outputs){{y, {0}}}));
    printf("%.9f\n", y[SIZE - 1]);
    two_release(&two);

    for (int at = 0; at < GUARD; at++) assert(workspace[room + at] == 0x55);
    assert(y[SIZE] == 42);
    return 0;
}
