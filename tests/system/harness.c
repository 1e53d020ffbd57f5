/* Runs any model from files. INPUTS and OUTPUTS list the bytes and the rank of each tensor, and
   SHAPES all the inputs' sizes. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

#define COUNT(array) (sizeof array / sizeof *array)

static const size_t input_sizes[] = {INPUTS}, output_sizes[] = {OUTPUTS};

static void *read_part(FILE *file, size_t bytes) {
    void *data = malloc(bytes);
    if (fread(data, 1, bytes, file) != bytes) abort();
    return data;
}

int main(void) {
    static model_inputs inputs;
    static model_outputs outputs;
    static model_context context;
    static void *results[COUNT(output_sizes)];

    const int64_t *shape = (const int64_t[]){SHAPES};
    FILE *file = fopen("inputs", "rb");
    for (size_t at = 0, word = 0; at < COUNT(input_sizes); word += 1 + input_sizes[at + 1], at += 2) {
        void *data = read_part(file, input_sizes[at]);
        memcpy((char *)&inputs + 8 * word, &data, 8);
        memcpy((char *)&inputs + 8 * word + 8, shape, 8 * input_sizes[at + 1]);
        shape += input_sizes[at + 1];
    }
    for (size_t at = 0, word = 0; at < COUNT(output_sizes); word += 1 + output_sizes[at + 1], at += 2) {
        results[at] = malloc(output_sizes[at]);
        memcpy((char *)&outputs + 8 * word, &results[at], 8);
    }

#ifdef MODEL_WORKSPACE_BYTES
    const size_t room = MODEL_WORKSPACE_BYTES(3);
    void *workspace = memset(malloc(room), 0xff, room);
#else
    const size_t room = 0;
    void *workspace = NULL;
#endif
    void *weights = read_part(fopen("model.weights", "rb"), MODEL_WEIGHT_BYTES);
    const model_config config = {workspace, room, weights, MODEL_WEIGHT_BYTES, 3};
    if (model_init(&context, &config) || model_run(&context, &inputs, &outputs)) return 1;
    model_release(&context);
    free(workspace), free(weights);

    file = fopen("outputs", "wb");
    for (size_t at = 0, word = 0; at < COUNT(output_sizes); word += 1 + output_sizes[at + 1], at += 2) {
        void *data;
        memcpy(&data, (char *)&outputs + 8 * word, 8);
        if (output_sizes[at]) fwrite(data, 1, output_sizes[at], file);
    }
    model_free_outputs(&context, &outputs);
    return fclose(file);
}
