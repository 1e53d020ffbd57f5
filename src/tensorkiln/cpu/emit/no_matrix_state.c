typedef int tk_matrix_state;
#define tk_may_use_matrix_unit() 1
#define tk_keep_matrix_state(theirs) ((void)(theirs))
#define tk_restore_matrix_state(theirs) ((void)0)
