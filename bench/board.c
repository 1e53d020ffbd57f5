/* Runs the model once between guards, and prints the bytes of stack and the timer's ticks that it took.
   INPUTS and OUTPUTS list an offset and a length for each tensor. */
#include <stdio.h>
#include <string.h>

#include "model.h"

#define GUARD 256
#define WATCHED_STACK 8192
#define PAINT 0xa5
#define TIMER ((volatile uint32_t *)0x40000000) /* control, value, reload */

static uint64_t memory[(GUARD + MODEL_WORKSPACE_BYTES(1) + GUARD) / 8];
static const size_t inputs[] = {INPUTS}, outputs[] = {OUTPUTS};
static model_context context;
static model_config config;
static model_inputs in;
static model_outputs out;

int main(void) {
    unsigned char *const guarded = (unsigned char *)memory, *const workspace = guarded + GUARD;
    volatile unsigned char *stack;
    size_t at, depth;
    uint32_t start;
    FILE *file = fopen("inputs", "rb");

    memset(memory, PAINT, sizeof memory);
    config.workspace = workspace, config.workspace_bytes = MODEL_WORKSPACE_BYTES(1);
    for (at = 0; at < sizeof inputs / sizeof *inputs; at += 2)
        if (fread(workspace + inputs[at], 1, inputs[at + 1], file) != inputs[at + 1]) return 1;

    __asm__ volatile("mov %0, sp" : "=r"(stack));
    for (depth = 1; depth <= WATCHED_STACK; depth++) *(stack - depth) = PAINT;
    if (model_init(&context, &config)) return 2;
    TIMER[2] = TIMER[1] = 0xffffffff, TIMER[0] = 1;
    start = TIMER[1];
    if (model_run(&context, &in, &out)) return 3;
    start -= TIMER[1];
    for (depth = WATCHED_STACK; *(stack - depth) == PAINT; depth--) continue;

    for (at = 0; at < GUARD; at++)
        if (guarded[at] != PAINT || workspace[MODEL_WORKSPACE_BYTES(1) + at] != PAINT) return 4;
    file = fopen("outputs", "wb");
    for (at = 0; at < sizeof outputs / sizeof *outputs; at += 2) fwrite(workspace + outputs[at], 1, outputs[at + 1], file);
    printf("%lu %lu\n", (unsigned long)depth, (unsigned long)start);
    return fclose(file);
}
