/* Keyword spotting on a Cortex-M4, with the whole workspace in the board's fast memory.
   docs/microcontrollers.md has the commands to build and run it. */
#include <stdio.h>

#include "kws.h"

static uint8_t fast[KWS_POOL_FAST_BYTES] KWS_POOL_FAST_ATTRIBUTES;
static void *const pools[KWS_POOL_COUNT] = {fast};
static kws_context context;

int main(void) {
    static kws_config config;
    static kws_inputs inputs;   /* null data means "already in its place" */
    static kws_outputs outputs; /* and a run points null data at the result */
    int8_t *const features = (int8_t *)fast + KWS_INPUT_INPUT_1_OFFSET;
    int at, best = 0;

    config.pools = pools;
    if (kws_init(&context, &config)) return puts(context.error), 1;

    /* A real program would write its microphone's features here, as real / scale + zero point. */
    for (at = 0; at < KWS_INPUT_INPUT_1_COUNT; at++) features[at] = KWS_INPUT_INPUT_1_ZERO_POINT - at % 10;
    if (kws_run(&context, &inputs, &outputs)) return puts(context.error), 1;

    for (at = 1; at < KWS_OUTPUT_IDENTITY_COUNT; at++)
        if (outputs.identity.data[at] > outputs.identity.data[best]) best = at;
    printf("class %d, %d%%\n", best,
           (int)(100 * KWS_OUTPUT_IDENTITY_SCALE * (outputs.identity.data[best] - KWS_OUTPUT_IDENTITY_ZERO_POINT)));
    return 0;
}
