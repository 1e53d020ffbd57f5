/* This target has no threads. */
#define tk_launch(model, call, is_large) ((void)(model), tk_serially(call))
#define tk_forget_threads_after_fork(model) ((void)0)
#define tk_stop_threads(model) ((void)0)
