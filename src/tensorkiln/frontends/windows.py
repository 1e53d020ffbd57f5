"""The attributes that convolutions and pools share."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tensorkiln import ops
from tensorkiln.errors import require
from tensorkiln.graph import Value
from tensorkiln.ops import Sliding
from tensorkiln.symbolic import Condition, Dim, ceil_div, maximum, minimum, provably_le

_FARTHEST = 2**31


@dataclass(frozen=True)
class Windows:
    """The axes have no counts yet."""

    axes: list[Sliding]
    after: Sequence[Dim]
    auto_pad: str

    @staticmethod
    def given(
        taps: Sequence[Dim],
        auto_pad: str,
        strides: Sequence[int],
        dilations: Sequence[int],
        pads: Sequence[int],
    ) -> "Windows":
        rank = len(taps)
        known = auto_pad in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
        require(known, f"auto_pad is {auto_pad!r}")
        pads = per_axis("pads", pads if auto_pad == "NOTSET" else (), 2 * rank, 0)
        steps = per_axis("strides", strides, rank, 1), per_axis("dilations", dilations, rank, 1)
        axes = [Sliding(*numbers) for numbers in zip(taps, [0] * rank, *steps, pads)]
        return Windows(axes, pads[rank:], auto_pad)

    def halves(self, total: Dim) -> tuple[Dim, Dim]:
        smaller, larger = total // 2, total - total // 2
        return (smaller, larger) if self.auto_pad == "SAME_UPPER" else (larger, smaller)

    def over(self, x: Value, ceil_mode: int = 0) -> tuple[Value, "Windows"]:
        """The data with its channels last, and the windows counted."""
        return self.over_channels_last(ops.move_axis(x, 1, -1), ceil_mode)

    def over_channels_last(self, x: Value, ceil_mode: int = 0) -> tuple[Value, "Windows"]:
        axes, afters = [], []
        for at, (each, size, after) in enumerate(zip(self.axes, x.shape[1:], self.after)):
            before = each.before
            if self.auto_pad.startswith("SAME"):
                extent = replace(each, count=ceil_div(size, each.stride)).extent
                before, after = self.halves(maximum(extent - size, 0))
            overhang = each.stride - 1 if ceil_mode and self.auto_pad == "NOTSET" else 0
            room = size + before + after + overhang
            problem = f"the window of {each.reach} is larger than the padded spatial axis {at}"
            x = ops.assume(x, Condition.at_most(each.reach, room), problem)
            count = (room - each.reach) // each.stride + 1
            if overhang:
                count = minimum(count, ceil_div(size + before, each.stride))
            axes.append(replace(each, count=count, before=before))
            afters.append(after)
        return x, replace(self, axes=axes, after=afters)


def per_axis(name: str, given: Sequence[int], count: int, least: int) -> Sequence[int]:
    valid = len(given) in (0, count) and all(least <= each < _FARTHEST for each in given)
    require(valid, f"{name} must be {count} numbers from {least} to 2^31, not {list(given)}")
    return given or [least] * count


def taps_inside(sliding: Sliding, size: Dim, like: Value, axis: int) -> Value:
    if sliding.before == 0 and provably_le(sliding.extent, size):
        return ops.full(like.shape, sliding.taps, like.dtype)
    counts = ops.pool("add", ops.full((1, size, 1), 1, like.dtype), [sliding])
    along = ops.reshape(counts, (sliding.count, *[1] * (like.rank - axis - 1)))
    return ops.broadcast(along, like.shape)
