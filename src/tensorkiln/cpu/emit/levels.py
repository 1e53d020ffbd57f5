"""One C file for several levels of an architecture, behind one header and one set of functions."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

from tensorkiln.cpu.emit.source import CpuSources
from tensorkiln.emit import Interface, Settings
from tensorkiln.emit.text import indent, string
from tensorkiln.symbolic import maximum, round_up

_ALIGNMENT = 4096
_TOKEN = re.compile(r'"(?:\\.|[^"\\])*"|/\*.*?\*/|(?:->|\.)?\w+', re.DOTALL)
_PROTOTYPE = re.compile(r"^(?:int|void|size_t) (\w+)\(.*;$", re.MULTILINE)
_SET_BY_THE_BUILD = ("TK_PART", "TK_PARTS", "TK_HAS_FLAGS")


def can_share_a_header(levels: Sequence[Interface]) -> bool:
    """Pools and tensors in the workspace lie where one level has put them."""
    return not any(x.program.pools or x.slots or x.program.external_kernels() for x in levels)


class LevelSources(CpuSources):
    """The most portable level comes first."""

    context_members = ("int64_t level;",)

    def __init__(self, levels: Sequence[Interface], settings: Settings) -> None:
        self._levels, sizes = levels, [each.footprint.weight_bytes for each in levels]
        self.starts = list(accumulate((round_up(x, _ALIGNMENT) for x in sizes[:-1]), initial=0))
        """Of each level's weights."""
        whole = _largest(levels, self.starts[-1] + sizes[-1])
        super().__init__(whole, False, settings)
        numbers, name = range(len(levels)), whole.name
        calls = [f"{name}_##function##_at{at}(__VA_ARGS__)" for at in numbers]
        self.files[f"{name}.c"] = self._fill(
            "levels.c.in",
            targets=", ".join(each.target.name for each in levels),
            names=", ".join(string(each.target.name) for each in levels),
            levels="\n".join(map(self._level, numbers)),
            built_in=self._built_in_weights(),
            count=len(levels),
            choice="".join(f"(level) == {at} ? {calls[at]} : " for at in numbers[1:]) + calls[0],
            weights=", ".join(f"{{{start}, {size}}}" for start, size in zip(self.starts, sizes)),
            parameters="\n".join(indent(self._parameter_copies())),
        )

    def declarations(self) -> str:
        name = self.interface.name
        return (
            "/* After init, the name of the level that the context runs. */\n"
            f"const char *{name}_target(const {name}_context *context);\n\n"
        )

    def _level(self, number: int) -> str:
        """Its source as if it were alone, with an ending on each name that it defines."""
        level, header = self._levels[number], self.files[f"{self.interface.name}.h"]
        level.workspace_varies, size = (
            self.interface.workspace_varies,
            f"{level.name.upper()}_WEIGHT_BYTES",
        )
        alone = CpuSources(level, False, replace(self.settings, embeds_weights=False))
        prototypes, kernels = list(_PROTOTYPE.finditer(header)), level.program.kernels()
        own = {size, *(x[1] for x in prototypes), *kernels, *(f"run_{x}" for x in kernels)}

        def renamed(token: re.Match[str]) -> str:
            is_inner = token[0].startswith(("tk_", "TK_")) and token[0] not in _SET_BY_THE_BUILD
            return f"{token[0]}_at{number}" if is_inner or token[0] in own else token[0]

        lines = [
            f"#define {size} {level.footprint.weight_bytes}",
            "#if !defined(TK_PARTS) || TK_PART == TK_PARTS",
            *(f"static __attribute__((unused)) {each[0]}" for each in prototypes),
            "#endif",
            alone.files[f"{level.name}.c"],
        ]
        return _TOKEN.sub(renamed, "\n".join(lines))

    def _parameter_copies(self) -> Iterator[str]:
        first, *others = (each.program for each in self._levels)
        sources = {x.name: first.offsets[x] for x in first.parameters}
        for number, program in enumerate(others, 1):
            for x in program.parameters:
                places = f"own + {program.offsets[x]}, (char *)weights + {sources[x.name]}"
                yield f"if (context->level == {number}) memcpy({places}, {x.nbytes});"


def _largest(levels: Sequence[Interface], weight_bytes: int) -> Interface:
    """The first level's, but with room for any."""
    programs = [each.program for each in levels]
    whole = Interface(programs[0], levels[0].target)
    whole.footprint = replace(whole.footprint, weight_bytes=weight_bytes)
    whole.workspace_varies = any(each.workspace_varies for each in levels)
    whole.shared_bytes = maximum(*(each.shared_bytes for each in programs))
    whole.scratch_bytes = maximum(*(each.scratch_bytes for each in programs))
    return whole
