/* This target has no threads. */
#define tk_in_parallel(model, kernel, buffers, tasks, scratch) tk_serially(kernel, buffers, tasks, scratch)
#define tk_forget_threads_after_fork(model) ((void)0)
#define tk_stop_threads(model) ((void)0)
