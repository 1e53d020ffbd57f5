"""PyTorch's own samples for its operators, through `from_torch` and in compiled code."""

import warnings
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree

import tensorkiln
from tensorkiln.frontends.pytorch.tensors import array_of

DTYPES = torch.float32, torch.int64, torch.bool
OPERATORS = {each.full_name: each for each in op_db}
_AT_ONCE = 24
_UNINITIALISED = ("empty", "new_empty", "resize")
_ANY_OF_EQUALS = ("topk", "sort", "kthvalue")


@dataclass
class Verdict:
    name: str
    is_core: bool = False
    """Whether all of its samples decompose to Core ATen, on real dense tensors."""
    right: int = 0
    refused: list = field(default_factory=list)
    wrong: list = field(default_factory=list)


class Calls(torch.nn.Module):
    """Each tensor among the arguments is an input."""

    def __init__(self, operator, samples):
        super().__init__()
        self.operator = operator
        self.leaves, self.structure = pytree.tree_flatten(
            [(x.input, x.args, x.kwargs) for x in samples]
        )

    def inputs(self):
        return tuple(x.detach().clone() for x in self.leaves if torch.is_tensor(x))

    def each(self, *inputs):
        given = iter(inputs)
        leaves = [next(given) if torch.is_tensor(x) else x for x in self.leaves]
        for first, others, keywords in pytree.tree_unflatten(leaves, self.structure):
            yield self.operator(first, *others, **keywords)

    def forward(self, *inputs):
        return [x for x in pytree.tree_leaves(list(self.each(*inputs))) if x is not None]


def judge(name, count, seed=0):
    """On `count` samples for each type."""
    operator, verdict = OPERATORS[name], Verdict(name)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        samples = [x for dtype in DTYPES for x in _samples(operator, dtype, count, seed)]
        parts = (samples[at : at + _AT_ONCE] for at in range(0, len(samples), _AT_ONCE))
        cores = [x for part in parts for x in _judge(operator, part, verdict)]
    verdict.is_core = bool(cores) and all(cores)
    return verdict


def _samples(operator, dtype, count, seed):
    if dtype not in operator.supported_dtypes("cpu"):
        return []
    every = list(operator.sample_inputs("cpu", dtype))
    shuffled = (every[at] for at in np.random.default_rng(seed).permutation(len(every)))
    return list(islice((x for x in shuffled if _runs(Calls(operator, [x]))), count))


def _runs(module):
    try:
        return all(
            x.layout == torch.strided
            for x in (*module.inputs(), *module(*module.inputs()))
            if torch.is_tensor(x)
        )
    except Exception:
        return False


def _judge(operator, samples, verdict):
    """The samples are one model, unless that fails. Gives whether each part is Core ATen."""
    module, label = Calls(operator, samples), str(samples[0].summary())[:300]
    try:
        program = torch.export.export(module, module.inputs())
    except Exception as error:
        program, problem = None, f"PyTorch cannot export it: {type(error).__name__}"
    try:
        if program:
            problem = _difference(operator, module, tensorkiln.compile(program, threads=1))
            if not problem:
                verdict.right += len(samples)
                return [_is_core(program)]
        found = verdict.wrong if program else verdict.refused
    except tensorkiln.Error as error:
        problem, found = str(error), verdict.refused
    except Exception as error:
        problem, found = repr(error), verdict.wrong
    if len(samples) > 1:
        return [x for each in samples for x in _judge(operator, [each], verdict)]
    found.append(f"{problem} [{label}]")
    return [bool(program) and _is_core(program)]


def _is_core(program):
    try:
        nodes = program.run_decompositions().graph.nodes
    except Exception:
        return False
    values = pytree.tree_leaves([x.meta.get("val") for x in nodes])
    operators = [x.target for x in nodes if isinstance(x.target, torch._ops.OpOverload)]
    is_real = not any(torch.is_tensor(x) and x.is_complex() for x in values)
    return is_real and all(
        torch.Tag.core in x.tags or "assert" in x.name() or "sym_" in x.name() for x in operators
    )


def _difference(operator, module, model):
    inputs = module.inputs()
    given = (torch.view_as_real(x) if x.is_complex() else x for x in inputs)
    ours, theirs = list(model(*map(array_of, given)).values()), module(*inputs)
    is_arbitrary = operator.name.startswith(_UNINITIALISED) or _is_random(module)
    for at, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        b = torch.as_tensor(b, dtype=torch.float64 if isinstance(b, float) else None)
        b = array_of(torch.view_as_real(b.resolve_conj()) if b.is_complex() else b)
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            return f"it gives {a.dtype}{a.shape}, not {b.dtype}{b.shape}"
        if operator.name in _ANY_OF_EQUALS and at % 2:
            a, b = (_picked(module, at // 2, x) for x in (a, b))
        if operator.name == "argsort" and not _arguments(module, at)[2].get("stable"):
            a, b = (_picked(module, at, x) for x in (a, b))
        if not (is_arbitrary or (close := _are_close(a, b)).all()):
            return f"it gives {a[~close][:3]}, not {b[~close][:3]}"
    return None


def _is_random(module):
    with torch.utils._python_dispatch._disable_current_modes(), _Noting() as noting:
        module(*module.inputs())
    return noting.has_drawn


class _Noting(torch.utils._python_dispatch.TorchDispatchMode):
    has_drawn = False

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        before = torch.get_rng_state()
        result = function(*args, **kwargs or {})
        self.has_drawn |= not torch.equal(before, torch.get_rng_state())
        return result


def _arguments(module, number):
    return pytree.tree_unflatten(module.leaves, module.structure)[number]


def _picked(module, number, indices):
    """PyTorch leaves open which of equal elements it names, so the elements are compared."""
    x, others, keywords = _arguments(module, number)
    position = 0 if module.operator.name.endswith("sort") else 1
    axis = others[position] if len(others) > position else keywords.get("dim", -1)
    indices = torch.from_numpy(indices.copy())
    return array_of(x.gather(axis, indices if indices.ndim == x.ndim else indices.unsqueeze(axis)))


def _are_close(a, b):
    if b.dtype.kind in "biu":
        return a == b
    a, b, tolerance = a.astype(float), b.astype(float), 1e-4 if b.itemsize > 2 else 1e-2
    scale = np.abs(b[np.isfinite(b)])
    floor = tolerance / 10 * max(np.median(scale) if scale.size else 0, 1)
    return np.isclose(a, b, tolerance, floor, equal_nan=True)
