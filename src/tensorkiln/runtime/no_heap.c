/* This model allocates nothing. */
#define tk_free(model, block) ((void)(model), (void)(block))
#define tk_reserve(model, block, bytes) 0
