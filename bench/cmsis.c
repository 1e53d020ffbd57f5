/* A model's interface around calls of CMSIS-NN, which take the place of the comments below. */
#include "arm_nnfunctions.h"
#include "model.h"

#define ALIGNED __attribute__((aligned(16)))
#define CONSTANT(type, ...) ({ static const cmsis_nn_##type constant = {__VA_ARGS__}; &constant; })
#define DIMS(...) CONSTANT(dims, __VA_ARGS__)

static int8_t memory[1 << 16] ALIGNED, *input, *output;
static const cmsis_nn_context scratch = {memory, sizeof memory};
/* ARRAYS */

int model_init(model_context *context, const model_config *config) {
    const size_t inputs[] = {INPUTS}, outputs[] = {OUTPUTS};
    input = (int8_t *)config->workspace + inputs[0], output = (int8_t *)config->workspace + outputs[0];
    /* PREPARING */
    return 0;
}

int model_run(model_context *context, const model_inputs *inputs, model_outputs *outputs) {
    int status = 0;
    /* CALLS */
    return status;
}
