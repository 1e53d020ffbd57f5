/* QEMU's mps3-an547. It gives the C library the rest of CODE for its heap and its stack. */
MEMORY {
    CODE (rwx) : ORIGIN = 0x00000000, LENGTH = 512K
    RAM (rw)   : ORIGIN = 0x60000000, LENGTH = 64M
}

SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) KEEP(*(.init)) KEEP(*(.fini)) } > CODE
    .ARM.exidx : { *(.ARM.exidx*) } > CODE
    .heap (NOLOAD) : { . = ALIGN(8); end = .; __end__ = .; } > CODE
    .data : { *(.rodata*) *(.data*) } > RAM
    .bss : { __bss_start__ = .; *(.bss*) *(COMMON) . = ALIGN(8); __bss_end__ = .; } > RAM
    stack_top = ORIGIN(CODE) + LENGTH(CODE);
}
