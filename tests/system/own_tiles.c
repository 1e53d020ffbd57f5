/* A program that uses AMX itself, around and during a run of a model that multiplies [512, 256] ones
   by [256, 256] ones. Its exit status is the number of the check that failed. */
#include <string.h>

#include "model.h"

static const uint8_t shapes[64] = {[0] = 1, [16 + 2 * 5] = 32, [48 + 5] = 4};

static int release_tiles(void *user) {
    __asm__ volatile("tilerelease");
    return user != NULL;
}

int main(void) {
    static _Alignas(64) char workspace[MODEL_WORKSPACE_BYTES(2) + 1];
    static float x[512 * 256], y[512 * 256];
    static uint8_t before[4][32], after[4][32], found[64], none[64];
    model_config config = {workspace, sizeof workspace, NULL, 0, 2};
    model_inputs inputs = {{x}};
    model_outputs outputs = {{y}};
    model_context context;
    for (int at = 0; at < 512 * 256; at++) x[at] = 1;
    if (model_init(&context, &config) || model_run(&context, &inputs, &outputs)) return 1;
    __asm__ volatile("sttilecfg %0" : "=m"(found));
    if (memcmp(found, none, 64)) return 2;

    memset(before, 7, sizeof before), memset(y, 0, sizeof y);
    __asm__ volatile("ldtilecfg %0" : : "m"(shapes));
    __asm__ volatile("tileloadd (%0,%1,1), %%tmm5" : : "r"(before), "r"(32L) : "memory");
    model_stop_when(&context, release_tiles, NULL);
    if (model_run(&context, &inputs, &outputs)) return 3;
    __asm__ volatile("sttilecfg %0" : "=m"(found));
    if (memcmp(found, shapes, 64)) return 4;
    __asm__ volatile("tilestored %%tmm5, (%0,%1,1)" : : "r"(after), "r"(32L) : "memory");
    if (memcmp(before, after, sizeof after)) return 5;
    model_release(&context);
    for (int at = 0; at < 512 * 256; at++)
        if (y[at] != 256) return 6;
    return 0;
}
