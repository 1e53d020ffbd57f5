/* This target has no threads. */
#define tk_in_parallel(model, ...) tk_serially(__VA_ARGS__)
#define tk_forget_threads_after_fork(model) ((void)0)
#define tk_stop_threads(model) ((void)0)
