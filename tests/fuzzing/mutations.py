"""Damaged files and flags, of which only our own errors may come.

Run longer with `python -m tests.fuzzing.mutations SEED COUNT`.
"""

import json
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from contextlib import chdir, redirect_stderr, redirect_stdout
from functools import cache, partial
from io import StringIO
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

import tensorkiln
from tensorkiln.cli import app
from tensorkiln.pipeline.records import Database, Trial
from tests.frontends.test_operators import CASES, add_case
from tests.fuzzing.growing import Cut
from tests.fuzzing.onnx_graphs import OnnxGrower
from tests.fuzzing.tflite_graphs import TfliteGrower
from tests.support import Net, normal

_MOST_BYTES, _MOST_SECONDS = 8 << 30, 60
_NUMBERS = [0, 1, -1, 2, 3, -7, 64, 2**31, 2**62, -(2**63)]
_WORDS = [
    "",
    "=",
    "n",
    "n=",
    "n=-1",
    "n=0",
    "n=3",
    "n=1..",
    "n=9..2",
    "n=1..1e9",
    f"n={10**30}",
    "é=1",
    "x0=1,2",
    "x0=n,,",
    "x0=2x4",
    "x0=-1,4",
    "x0=x.npy",
    "x0=.",
    "a=1k,align=0",
    "a=-1",
    "a=any,section=*/",
    "a=k",
    "nan",
    "1e999",
    "0",
    "-3",
    ",",
    "generic,",
    "x86-64,aarch64",
    "cblas:",
    "cblas:-x",
    "vm",
    "memory",
    "m.onnx",
    ".",
    "\udcff",
    "²",
    "a" * 5000,
]
_FLAGS = (
    "dim shape constant tensor target executor threads goal pool planner rounding disable offload "
    "tuning name system"
)


def pick(random, choices):
    return choices[random.integers(len(choices))]


def damaged(random, data):
    data = bytearray(data)
    for _ in range(random.integers(1, 4)):
        data[random.integers(len(data))] = pick(random, [0, 1, 2, 3, 4, 7, 127, 128, 255, 34, 48])
    return bytes(data[: None if random.random() < 0.95 else random.integers(len(data))])


def random_file(random, kind):
    grower = kind(int(random.integers(200)))
    return grower.serialise(Cut(tuple(grower.graph()[0])))[0]


def onnx_bytes(random):
    tensorkiln.compile(damaged(random, random_file(random, OnnxGrower)), library="source")


def tflite_bytes(random):
    tensorkiln.compile(damaged(random, random_file(random, TfliteGrower)), library="source")


def onnx_fields(random):
    """A valid file with an attribute, an operand or a size that makes no sense."""
    given = pick(random, [x for family in CASES.values() for x in family])
    net = Net(given[2])
    graph = (model := net.model(*add_case(net, given, random.random() < 0.5))).graph
    node, number = graph.node[0], pick(random, _NUMBERS)
    lists = [x.ints for x in node.attribute if x.ints] + [node.input] * bool(node.input)
    changes = [partial(setattr, x, "i", number) for x in node.attribute if x.type == x.INT]
    changes += [partial(x.__setitem__, random.integers(len(x)), number) for x in lists[:-1]]
    changes += [x.pop for x in lists] + [partial(x.append, x[0]) for x in lists]
    changes += [node.input.reverse, partial(node.input.insert, 0, "")]
    for tensor in (x.type.tensor_type for x in graph.input):
        changes += [
            partial(setattr, tensor, "elem_type", random.integers(1, 13)),
            tensor.shape.dim.add,
        ]
        changes += [partial(setattr, x, "dim_value", abs(number) % 2**40) for x in tensor.shape.dim]
    for tensor in graph.initializer:
        array = numpy_helper.to_array(tensor)
        others = (
            np.full_like(array, np.int64(number).astype(array.dtype)),
            array[None],
            array.ravel()[:-1],
        )
        changes += [
            partial(tensor.CopyFrom, numpy_helper.from_array(x, tensor.name)) for x in others
        ]
    pick(random, changes)()
    tensorkiln.compile(model, library="source")


@cache
def _files():
    net = Net()
    onnx.save(
        net.model(net.MatMul(net.input(normal(2, 4), shape=["n", 4]), normal(4, 4))), "m.onnx"
    )
    (model := tensorkiln.compile("m.onnx", executor="vm")).save("saved")
    np.save("x.npy", normal(2, 4))
    with Database.open("db", create=True) as database:
        for rows in (1, 2):
            trial = Trial({"fewer_tile_rows": rows}, 0.9 / rows, True)
            database.add(model.target, model.report.kernels[0].key, trial, "cpu", 1)
    return Path("saved/manifest.json").read_bytes(), Path("db").read_bytes()


def manifest(random):
    text = _files()[0]
    described = json.loads(text)
    described[pick(random, list(described))] = pick(
        random, [None, 7, "../x", [], {}, [[1]], {"system": []}]
    )
    Path("saved/manifest.json").write_bytes(
        pick(random, [damaged(random, text), json.dumps(described).encode()])
    )
    model = tensorkiln.load("saved")
    assert np.allclose(*model(normal(2, 4)).values(), normal(2, 4) @ normal(4, 4), atol=1e-5)


def database(random):
    data = bytearray(_files()[1])
    data[pick(random, np.flatnonzero(data))] = random.integers(256)
    Path("db").write_bytes(data)
    tensorkiln.compile("m.onnx", tuning="db", library="source")


def flags(random):
    _files()
    given = [
        x for _ in range(2) for x in (f"--{pick(random, _FLAGS.split())}", pick(random, _WORDS))
    ]
    arguments = [
        "compile",
        "m.onnx",
        "--library",
        "source",
        "-o",
        "out",
        *given[: pick(random, [2, 4])],
    ]
    try:
        with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            app(arguments)
    except SystemExit as stop:
        assert stop.code in (0, 2)


KINDS = (onnx_bytes, onnx_fields, onnx_fields, onnx_fields, tflite_bytes, manifest, database, flags)


def main(seed, count):
    def give_up(*_):
        raise TimeoutError

    resource.setrlimit(resource.RLIMIT_AS, (_MOST_BYTES, _MOST_BYTES))
    signal.signal(signal.SIGALRM, give_up)
    warnings.simplefilter("error", RuntimeWarning)
    outcomes = Counter()
    for at in range(seed, seed + count):
        kind = KINDS[at % len(KINDS)]
        signal.alarm(_MOST_SECONDS)
        try:
            kind(np.random.default_rng(at))
            outcomes["accepted"] += 1
        except tensorkiln.Error:
            outcomes["refused"] += 1
        except Exception:
            outcomes["escaped"] += 1
            print(f"{kind.__name__} {at}: {traceback.format_exc(-4)}", flush=True)
    print(dict(outcomes))
    return bool(outcomes["escaped"]) or not (outcomes["accepted"] and outcomes["refused"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        sys.exit(main(*map(int, sys.argv[1:])))
