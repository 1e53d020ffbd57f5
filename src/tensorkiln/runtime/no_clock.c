/* This target has no clock, so a run asks whether to stop at every so many chances. */
#define TK_BETWEEN_QUESTIONS 64
#define TK_TIME(model) ((model)->ticks++)
