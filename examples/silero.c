/* Silero VAD without Python: float32 samples at 16 kHz in, the chance of speech in each 32 ms out.
 *
 *     tensorkiln compile silero_vad.onnx --name silero -o silero.kiln
 *     cc examples/silero.c -I silero.kiln -L silero.kiln -lsilero -Wl,-rpath,"$PWD/silero.kiln" -o silero
 *     sox speech.wav -t f32 -r 16000 -c 1 - | ./silero silero.kiln/silero.weights
 *
 * The model's sizes are symbolic, so the program asks how much workspace its own sizes need.
 */
#include <string.h>

#include "silero.h"
#include "weights.h"

enum { OVERLAP = 64, FRAME = 512, HIDDEN = 128 };

int main(int argc, char **argv) {
    static float samples[OVERLAP + FRAME], state[2][HIDDEN], next_state[2][HIDDEN];
    const int64_t rate = 16000;
    float speech;
    if (argc != 2) return fprintf(stderr, "usage: %s WEIGHTS <SAMPLES\n", argv[0]), 2;

    const silero_dims dims = {.input_0 = 1, .input_1 = OVERLAP + FRAME, .state_1 = 1};
    const size_t room = silero_workspace_bytes(&dims, 1);
    const silero_config config = {
        .workspace = aligned_alloc(64, room),
        .workspace_bytes = room,
        .weights = read_weights(argv[1], SILERO_WEIGHT_BYTES),
        .weight_bytes = SILERO_WEIGHT_BYTES,
    };
    const silero_inputs inputs = {
        .input = {samples, {1, OVERLAP + FRAME}},
        .state = {state[0], {2, 1, HIDDEN}},
        .sr = {&rate},
    };
    silero_outputs outputs = {.output.data = &speech, .staten.data = next_state[0]};
    silero_context context;

    int failed = silero_init(&context, &config);
    while (!failed && fread(samples + OVERLAP, sizeof *samples, FRAME, stdin) == FRAME) {
        if ((failed = silero_run(&context, &inputs, &outputs))) break;
        printf("%.7f\n", speech);
        memcpy(state, next_state, sizeof state);
        memcpy(samples, samples + FRAME, OVERLAP * sizeof *samples);
    }
    if (failed) fprintf(stderr, "%s\n", context.error);
    silero_release(&context);
    return failed != 0;
}
