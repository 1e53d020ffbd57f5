"""A model's name, which becomes a header on the include path, a prefix in C and a CMake target."""

from tensorkiln.emit.text import identifier

_HEADERS = """
    alloca arm_acle arm_bf16 arm_fp16 arm_neon assert cblas complex corecrt cpuid ctype
    endian errno features fcntl fenv float gethostuuid immintrin inttypes io iso646 limits locale
    malloc math newlib openblas_config process pthread reent sched setjmp signal stdalign stdarg
    stdatomic stdbool stddef stdint stdio stdlib stdnoreturn string strings syslimits tgmath
    threads time uchar unistd vadefs wchar wctype windows xlocale
"""
"""Those of standard C, and those that our source reaches on some system."""
_PREFIXES = "aio cnd mtx sem tk"
"""With `_init` or another of our endings, these give a name of the C library's, or of our own."""
_FAMILIES = ("pthread_", "posix_")
_CMAKE_WORDS = """
    all clean debug edit_cache general help install optimized package package_source preinstall
    rebuild_cache test
"""
_LONGEST = 64


def model_name(text: str) -> str:
    name = identifier(text, "model").rstrip("_")
    is_taken = name in (_HEADERS + _PREFIXES).split() or name.startswith(_FAMILIES)
    return f"model_{name}"[:_LONGEST].rstrip("_") if is_taken else name


def cmake_target(name: str) -> str:
    return f"{name}_model" if name in _CMAKE_WORDS.split() else name
