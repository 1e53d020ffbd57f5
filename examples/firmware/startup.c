/* The vector table of a Cortex-M. Newlib's _start does the rest, and calls main. */
#include <stdlib.h>

extern char stack_top[];
void _start(void);

static void reset(void) {
#ifdef __ARM_FP /* Floats and Helium are off at first. */
    *(volatile unsigned *)0xe000ed88 |= 0xf << 20;
    __asm__ volatile("dsb; isb");
#endif
    _start();
}

static void fault(void) {
    _Exit(99);
}

__attribute__((section(".vectors"), used)) static const struct {
    char *stack;
    void (*handlers[6])(void);
} vectors = {stack_top, {reset, fault, fault, fault, fault, fault}};
