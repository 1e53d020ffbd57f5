"""The stages of a build that can be turned off, in the order in which they run."""

from typing import NamedTuple


class PassInfo(NamedTuple):
    summary: str
    exact: bool = True
    """Whether floating-point results keep every bit."""


OPTIONAL = {
    "fold_constants": PassInfo("compute what depends on no input", exact=False),
    "layout": PassInfo("keep channels last between convolutions", exact=False),
    "simplify": PassInfo("apply the local rules", exact=False),
    "matmul_to_dense": PassInfo("one product for all rows that share a weight"),
    "merge_common_subexpressions": PassInfo("compute once what is written twice"),
    "fold_scale_axis": PassInfo("move scales into weights", exact=False),
    "combine_parallel_dense": PassInfo("one dense product for several of one input"),
    "combine_parallel_conv": PassInfo("one convolution for several of one input"),
    "combine_parallel_batch_matmul": PassInfo("one batched product for several of one input"),
    "winograd": PassInfo("convolve with fewer multiplications", exact=False),
    "concat_in_place": PassInfo("write the parts of a concatenation where they belong"),
    "remove_reshapes": PassInfo("make a reshape's two buffers one"),
}
