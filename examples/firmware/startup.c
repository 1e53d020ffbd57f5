/* The vector table of a Cortex-M. Newlib's _start does the rest, and calls main. */
#include <stdlib.h>

extern char stack_top[];
void _start(void);

static void fault(void) {
    _Exit(99);
}

__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*handlers[6])(void);
} vectors = {stack_top, {_start, fault, fault, fault, fault, fault}};
