"""Pools in C: their macros, the pointers to them, and weights that are built into the source."""

from collections.abc import Iterator

from tensorkiln.emit.text import indent, string, words
from tensorkiln.emit.weights import weight_chunks
from tensorkiln.program import FilledPool, MemoryPool, Place, Program


def attributes(pool: MemoryPool) -> str:
    section = f", section({string(pool.section)})" if pool.section else ""
    return f"__attribute__((aligned({pool.alignment}){section}))"


def macros(program: Program, prefix: str) -> Iterator[str]:
    pools = program.pools_of(Place.WORKSPACE)
    yield f"#define {prefix}_POOL_COUNT {len(pools)}"
    for number, each in enumerate(pools):
        name = f"{prefix}_POOL_{each.pool.name.upper()}"
        yield f"#define {name}_INDEX {number}"
        yield f"#define {name}_BYTES {each.nbytes}"
        yield f"#define {name}_ATTRIBUTES {attributes(each.pool)}"


def pointers(program: Program, place: Place, is_built_in: bool) -> list[str]:
    """Unless they were given one by one, the pools lie one after the other in a single block."""
    lines, block = [], place.value
    for number, each in enumerate(program.pools_of(place)):
        address = f"{block} + {each.start}"
        if place is Place.WORKSPACE:
            address = f"context->config.pools ? (char *)context->config.pools[{number}] : {address}"
        elif is_built_in:
            address = (
                f"{block} == (const char *)TK_BUILT_IN ? (char *)tk_weights_{number} : {address}"
            )
        lines += [f"char *const {block}_{number} = {address};", f"(void){block}_{number};"]
    return lines


def built_in_weights(program: Program, header: bytes, total: int) -> str:
    """As 64-bit words, which aligns them in plain C. All our microcontrollers are little-endian."""
    data = b"".join(weight_chunks(program, header, total))
    given = program.pools_of(Place.WEIGHTS)
    lines = []
    for number, each in enumerate(given or [FilledPool(MemoryPool("all"), 0, total)]):
        placed = f" {attributes(each.pool)}" if given else ""
        lines.append(f"static const uint64_t tk_weights_{number}[]{placed} = {{")
        lines += [*indent(words(data[each.start : each.start + each.nbytes])), "};"]
    return "\n".join([*lines, "#define TK_BUILT_IN tk_weights_0"])
