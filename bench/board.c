/* Runs the model once between guards, and writes the bytes of stack and the ticks that it took, and its outputs.
   INPUTS and OUTPUTS list an offset and a length for each tensor. */
#include <stdio.h>
#include <string.h>

#include "model.h"

#define GUARD 256
#define WATCHED_STACK 8192
#define PAINT 0xa5

#ifdef __riscv
#define READ_STACK "mv %0, sp"
static uint32_t ticks(void) {
    uint32_t count;
    __asm__ volatile(".insn i 0x73, 2, %0, x0, -1022" : "=r"(count)); /* reads instret */
    return count;
}
#else
#define READ_STACK "mov %0, sp"
#define TIMER ((volatile uint32_t *)0xe000e010) /* SysTick's control, reload and value */
static uint32_t ticks(void) {
    if (!(TIMER[0] & 1))
        for (TIMER[1] = 0xffffff, TIMER[2] = 0, TIMER[0] = 5; !TIMER[2];) continue;
    return 0xffffff - TIMER[2];
}
#endif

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
    uint32_t taken[2];
    FILE *file = fopen("inputs", "rb");

    memset(memory, PAINT, sizeof memory);
    config.workspace = workspace, config.workspace_bytes = MODEL_WORKSPACE_BYTES(1);
    for (at = 0; at < sizeof inputs / sizeof *inputs; at += 2)
        if (fread(workspace + inputs[at], 1, inputs[at + 1], file) != inputs[at + 1]) return 1;

    __asm__ volatile(READ_STACK : "=r"(stack));
    for (depth = 1; depth <= WATCHED_STACK; depth++) *(stack - depth) = PAINT;
    if (model_init(&context, &config)) return 2;
    taken[1] = ticks();
    if (model_run(&context, &in, &out)) return 3;
    taken[1] = ticks() - taken[1];
    for (depth = WATCHED_STACK; *(stack - depth) == PAINT; depth--) continue;

    for (at = 0; at < GUARD; at++)
        if (guarded[at] != PAINT || workspace[MODEL_WORKSPACE_BYTES(1) + at] != PAINT) return 4;
    file = fopen("outputs", "wb");
    taken[0] = depth, fwrite(taken, sizeof taken, 1, file);
    for (at = 0; at < sizeof outputs / sizeof *outputs; at += 2) fwrite(workspace + outputs[at], 1, outputs[at + 1], file);
    return fclose(file);
}
