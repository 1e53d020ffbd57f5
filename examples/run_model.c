/* Runs the demo transformer without Python.
 *
 *     tensorkiln demo --save demo.kiln
 *     cc examples/run_model.c -I demo.kiln -L demo.kiln -ldemo -Wl,-rpath,"$PWD/demo.kiln" -o run_model
 *     ./run_model demo.kiln/demo.weights 17 4 256
 *
 * It prints the start of each token's vector.
 */
#include <stdio.h>
#include <stdlib.h>

#include "demo.h"
#include "weights.h"

enum { LENGTH = 64, WIDTH = 128, THREADS = 2 };

int main(int argc, char **argv) {
    static _Alignas(64) char workspace[DEMO_WORKSPACE_BYTES(THREADS)];
    static int64_t ids[LENGTH], mask[LENGTH];
    static float hidden[LENGTH][WIDTH];

    const int tokens = argc - 2;
    if (tokens < 1 || tokens > LENGTH) {
        fprintf(stderr, "usage: %s WEIGHTS TOKEN...\n", argv[0]);
        return 2;
    }
    for (int at = 0; at < tokens; at++) {
        ids[at] = atoll(argv[at + 2]);
        mask[at] = 1;
    }

    void *weights = read_weights(argv[1], DEMO_WEIGHT_BYTES);
    const demo_config config = {
        .workspace = workspace,
        .workspace_bytes = sizeof workspace,
        .weights = weights,
        .weight_bytes = DEMO_WEIGHT_BYTES,
        .threads = THREADS,
    };
    const demo_inputs inputs = {.input_ids.data = ids, .attention_mask.data = mask};
    demo_outputs outputs = {.hidden.data = hidden[0]};
    demo_context context;

    const int failed = demo_init(&context, &config) || demo_run(&context, &inputs, &outputs);
    if (failed) fprintf(stderr, "%s\n", context.error);
    for (int at = 0; at < tokens && !failed; at++)
        printf("%f %f %f %f\n", hidden[at][0], hidden[at][1], hidden[at][2], hidden[at][3]);

    demo_release(&context);
    free(weights);
    return failed;
}
