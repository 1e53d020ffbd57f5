/* This target has no threads. */
#define tk_launch(model, call, is_large) tk_serially(model, call)
#define tk_forget_threads_after_fork(memory) ((void)0)
#define tk_end_threads(memory) ((void)(memory))
