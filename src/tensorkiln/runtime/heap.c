/* Memory for sizes that could not be planned. The allocator's own pointer lies just below each block. */
#include <stdlib.h>

static TK_APART void tk_free(tk_model *model, tk_block *block) {
    if (block->data) {
        void *given = ((void **)block->data)[-1];
        if (model->config.allocate) model->config.deallocate(model->config.user, given);
        else free(given);
    }
    block->data = NULL, block->capacity = 0;
}

/* Keeps the contents. A block that has to grow doubles, so that appending to it stays linear. */
static TK_APART int tk_grow(tk_model *model, tk_block *block, int64_t bytes) {
    const size_t kept = block->capacity;
    size_t capacity = (size_t)bytes;
    char *given, *data;
    if ((uint64_t)bytes > SIZE_MAX / 4) return 0;
    if (capacity < 2 * kept) capacity = 2 * kept;
    given = model->config.allocate ? model->config.allocate(model->config.user, capacity + 72)
                                   : malloc(capacity + 72);
    if (!given) return 0;
    data = given + 72 - (uintptr_t)(given + 72) % 64;
    ((void **)(void *)data)[-1] = given;
    if (kept) memcpy(data, block->data, kept);
    tk_free(model, block);
    block->data = data, block->capacity = capacity;
    return 1;
}

static inline int tk_reserve(tk_model *model, tk_block *block, int64_t bytes) {
    return bytes <= 0 || (uint64_t)bytes <= block->capacity || tk_grow(model, block, bytes);
}
