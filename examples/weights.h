#include <stdio.h>
#include <stdlib.h>

/* A program that starts often would map the file instead. */
static void *read_weights(const char *path, size_t bytes) {
    void *weights = aligned_alloc(64, bytes);
    FILE *file = fopen(path, "rb");
    if (!weights || !file || fread(weights, bytes, 1, file) != 1) {
        fprintf(stderr, "cannot read %s\n", path);
        exit(1);
    }
    fclose(file);
    return weights;
}
