/* This model needs no entropy, or has no system to ask for it. */
#define tk_gather_entropy(model) ((void)0)
