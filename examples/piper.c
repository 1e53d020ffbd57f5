/* A Piper voice without Python: phoneme ids in, float32 samples at the voice's rate out.
 *
 *     tensorkiln compile en_US-ljspeech-medium.onnx --name piper -o piper.kiln
 *     cc examples/piper.c -I piper.kiln -L piper.kiln -lpiper -Wl,-rpath,"$PWD/piper.kiln" -o piper
 *     ./piper piper.kiln/piper.weights 0.667 1 0 20 0 59 0 24 0 120 0 27 0 100 0 2 >hello.f32
 *
 * The sound's length depends on the data, so the model allocates it, and its workspace too.
 */
#include "piper.h"
#include "weights.h"

enum { MOST_PHONEMES = 1024 };

int main(int argc, char **argv) {
    static int64_t ids[MOST_PHONEMES];
    const int64_t count = argc - 3;
    if (count < 1 || count > MOST_PHONEMES)
        return fprintf(stderr, "usage: %s WEIGHTS NOISE ID...\n", argv[0]), 2;
    for (int at = 0; at < count; at++) ids[at] = atoll(argv[at + 3]);
    const float noise = strtof(argv[2], NULL), scales[] = {noise, 1, noise};

    const piper_config config = {
        .weights = read_weights(argv[1], PIPER_WEIGHT_BYTES),
        .weight_bytes = PIPER_WEIGHT_BYTES,
        .threads = 2,
    };
    const piper_inputs inputs = {
        .input = {ids, {1, count}},
        .input_lengths = {&count, {1}},
        .scales = {scales, {3}},
    };
    piper_outputs outputs = {0};
    piper_context context;

    const int failed = piper_init(&context, &config) || piper_run(&context, &inputs, &outputs);
    if (failed) {
        fprintf(stderr, "%s\n", context.error);
    } else {
        fwrite(outputs.output.data, sizeof(float), (size_t)outputs.output.shape[3], stdout);
        piper_free_outputs(&context, &outputs);
    }
    piper_release(&context);
    return failed;
}
