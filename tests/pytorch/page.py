"""The manual's page on operators."""

import textwrap

import torch

PAGE = """\
# PyTorch's operators

OpInfo is the database of samples on which PyTorch tests its own operators. This command runs them all through
`from_torch` and compiled code, in float32, int64 and bool, compares with eager PyTorch, and writes this page:

```text
python -m tests.pytorch --page docs/pytorch-operators.md
```

In PyTorch {version}, {count} operators have samples of those types on a CPU. {right} samples give PyTorch's result, and
{wrong} give another. {core} operators decompose on real dense tensors to *Core ATen*, PyTorch's set of primitives, and
{compiled} of those compile for every sample. Random operators and uninitialised tensors are held to their types and
shapes. Of equal elements, `topk` and a sort that is not stable may name another than PyTorch does.

These operators decompose to Core ATen, and some of their samples are refused:

{partly_core}

These others compile for some of their samples:

{partly}

These compile for none. Some change an input, and some `torch.export` cannot trace:

{never}
"""


def page(verdicts):
    def listed(is_chosen):
        return (
            textwrap.fill(
                ", ".join(f"`{x.name}`" for x in verdicts if x.refused and is_chosen(x)) or "none",
                120,
            )
            + "."
        )

    return PAGE.format(
        version=torch.__version__.partition("+")[0],
        count=sum(bool(x.right or x.refused or x.wrong) for x in verdicts),
        right=f"{sum(x.right for x in verdicts):,}",
        wrong=sum(len(x.wrong) for x in verdicts) or "none",
        core=sum(x.is_core for x in verdicts),
        compiled=sum(x.is_core and not x.refused for x in verdicts),
        partly_core=listed(lambda x: x.is_core),
        partly=listed(lambda x: x.right and not x.is_core),
        never=listed(lambda x: not (x.right or x.is_core)),
    )
