"""Import time, compile time and memory: `python -m bench.compile_time`.

Every measurement has a fresh process and an empty build cache. The model's file is in the page
cache for both sides, and neither side's time includes importing its Python package.
"""

import argparse
import os
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import reduce
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bench import models
from bench.sweep.networks import recommender
from bench.sweep.sketch import Data, Sketch, indices, weights
from tensorkiln.base import host

SHAPES = {"input_ids": (1, 128)}
IMAGE = {"pixel_values": (1, 3, 224, 224)}
TURNS = 5


def open_session(path: Path) -> float:
    from bench import rival

    start = time.perf_counter()
    session = rival.session(path, 1)
    seconds = time.perf_counter() - start
    del session
    return seconds


def import_model(path: Path, options: dict) -> float:
    from tensorkiln import from_onnx

    start = time.perf_counter()
    if not from_onnx(path, **options).is_static:
        raise AssertionError("the graph is not static")
    return time.perf_counter() - start


def hundred_inferences(path: Path) -> float:
    from bench import rival

    session, feeds = rival.session(path, 1), {"pixel_values": np.ones(IMAGE["pixel_values"], "f")}
    start = time.perf_counter()
    for _ in range(100):
        session.run(None, feeds)
    return time.perf_counter() - start


def compile_cold(path: Path, shapes: dict, target: str = "native") -> tuple[float, float, float]:
    """Seconds with saving, resident memory over the weights, workspace over the live peak."""
    from tensorkiln import compile

    with tempfile.TemporaryDirectory() as folder:
        os.environ["TENSORKILN_CACHE"] = folder
        start = time.perf_counter()
        model = compile(path, shapes=shapes, target=target)
        model.save(Path(folder, "saved"))
        seconds = time.perf_counter() - start
    kinds = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    peak = max(resource.getrusage(kind).ru_maxrss for kind in kinds) * 1024
    report = model.report
    return (
        seconds,
        peak / report.weight_bytes,
        (report.workspace_bytes or 0) / (report.live_peak_bytes or 1),
    )


def shape_heavy_model(node_count: int) -> onnx.ModelProto:
    """One long chain, in which every reshape computes its shape from the tensor before it."""
    block = [
        ("Shape", ["x"], "shape", {}),
        ("Gather", ["shape", "zero"], "rows", {}),
        ("Gather", ["shape", "one"], "columns", {}),
        ("Unsqueeze", ["rows", "first"], "row_list", {}),
        ("Unsqueeze", ["columns", "first"], "column_list", {}),
        ("Concat", ["column_list", "row_list"], "swapped", {"axis": 0}),
        ("Reshape", ["x", "swapped"], "reshaped", {}),
        ("Transpose", ["reshaped"], "transposed", {}),
        ("Add", ["transposed", "x"], "sum", {}),
        ("Tanh", ["sum"], "x", {}),
    ]
    constants = {"zero": 0, "one": 1, "first": [0]}
    names, nodes = {name: name for name in ("x", *constants)}, []
    for number in range(node_count):
        operator, inputs, output, attributes = block[number % len(block)]
        operands, names[output] = [names[name] for name in inputs], f"{output}{number}"
        nodes.append(helper.make_node(operator, operands, [names[output]], **attributes))
    x, y = (helper.make_tensor_value_info(name, 1, ["n", "m"]) for name in ("x", names["x"]))
    tensors = [numpy_helper.from_array(np.int64(data), name) for name, data in constants.items()]
    graph = helper.make_graph(nodes, "chain", [x], [y], tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def stack_of_layers(count: int) -> onnx.ModelProto:
    """Each has weights of its own and a residual, and the first layers' results live to the end."""
    random, nodes, matrices = np.random.default_rng(0), [], []
    for at in range(count):
        matrices.append(numpy_helper.from_array(random.standard_normal((128, 128), "f"), f"w{at}"))
        nodes.append(helper.make_node("MatMul", [f"x{at}", f"w{at}"], [f"y{at}"]))
        nodes.append(helper.make_node("Add", [f"y{at}", f"x{min(at, count - at)}"], [f"x{at + 1}"]))
    x, y = (helper.make_tensor_value_info(f"x{at}", 1, [16, 128]) for at in (0, count))
    graph = helper.make_graph(nodes, "stack", [x], [y], matrices)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def scaling_rows() -> list[tuple[str, float, float]]:
    with tempfile.TemporaryDirectory() as folder:
        found = []
        for count in (200, 2000):
            onnx.save(stack_of_layers(count), path := Path(folder, f"{count}.onnx"))
            seconds, memory, _ = in_fresh_process(compile_cold, path, {})
            found.append((seconds, memory * count))
    (short, small), (long, large) = found
    return [
        (f"cold compile of 2,000 layers, {long:.1f} s, over 200, {short:.1f} s", long / short, 12),
        ("its peak memory over theirs", large / small, 12),
    ]


def unrolled_steps(net: Sketch, count: int):
    x, state, states = net.tensor(Data(f"{count} 4 32")), Data("4 64"), []
    inward, onward = net.tensor(weights("32 64")), net.tensor(weights("64 64"))
    for step in range(count):
        state = net.Tanh(
            net.Add(net.MatMul(net.Gather(x, step), inward), net.MatMul(state, onward))
        )
        states.append(state)
    return net.Concat(*states, axis=0)


def open_inputs(net: Sketch, count: int):
    """Each has a batch size of its own, which may be 1 and so be broadcast."""
    return reduce(net.Add, (net.Relu(Data(f"b{number}=8 16")) for number in range(count)))


def nested_loops(net: Sketch, count: int):
    text = f"y{count} = Tanh(h{count})"
    for at in range(count, 0, -1):
        signature = (
            f"trip (int64 i{at}, bool go{at}, float[4] h{at}) => (bool on{at}, float[4] y{at})"
        )
        body = f"{signature} {{ on{at} = Identity(go{at}) {text} }}"
        text = f"y{at - 1} = Loop(x0, , h{at - 1}) <body = {body}>"
    return net.Loop(indices(3, ""), None, Data("4"), body=onnx.parser.parse_graph(body))


def repeating_rows() -> list[tuple[str, float, float]]:
    kinds = {
        "unrolled steps": (unrolled_steps, 40),
        "tables": (recommender, 40),
        "inputs with open sizes": (open_inputs, 20),
        "nested loops": (nested_loops, 2),
    }
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for label, (write, few) in kinds.items():
            times = []
            for count in (few, 10 * few):
                net, path = Sketch(leaves_open=True), Path(folder, "model.onnx")
                onnx.save(net.model(write(net, count)), path)
                times.append(in_fresh_process(compile_cold, path, {})[0])
            short, long = times
            text = f"cold compile of {10 * few} {label}, {long:.1f} s, over {few}, {short:.1f} s"
            rows.append((text, long / short, 12))
    return rows


def piper_rows() -> list[tuple[str, float, float]]:
    seconds = in_fresh_process(compile_cold, models.path_of("piper"), {})[0]
    return [
        (f"Piper for any size: cold compile and save, {seconds:.1f} s, over 10 s", seconds / 10, 1)
    ]


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def resnet_rows() -> list[tuple[str, float, float]]:
    path = models.path_of("resnet-50")
    turns = [
        (in_fresh_process(hundred_inferences, path), *in_fresh_process(compile_cold, path, IMAGE))
        for _ in range(TURNS)
    ]
    hundred, compiled, _, workspace = map(statistics.median, zip(*turns))
    label = f"cold compile and save, {compiled:.1f} s, over 100 inferences, {hundred:.1f} s"
    return [
        (f"ResNet-50: {label}", compiled / hundred, 1),
        ("ResNet-50: workspace over the peak of live tensors", workspace, 1.05),
    ]


def gpu_rows() -> list[tuple[str, float, float]]:
    """They need the extra `cuda`, and no card."""
    path, rows = models.path_of("bert-base"), []
    for label, shapes in {"1 x 128": SHAPES, "any size": {}}.items():
        turns = [
            (
                in_fresh_process(open_session, path),
                in_fresh_process(compile_cold, path, shapes, "cuda-sm_90")[0],
            )
            for _ in range(TURNS)
        ]
        session, compiled = map(statistics.median, zip(*turns))
        times = f"cold compile and save, {compiled:.1f} s, over the session's {session:.2f} s"
        rows.append((f"BERT-base for a GPU, {label}: {times}", compiled / session, 10))
    return rows


def bert_rows() -> list[tuple[str, float, float]]:
    path, turns = models.path_of("bert-large"), []
    with tempfile.TemporaryDirectory() as folder:
        chains = {count: Path(folder, f"{count}.onnx") for count in (5_000, 50_000)}
        for count, chain in chains.items():
            onnx.save(shape_heavy_model(count), chain)
        for _ in range(TURNS):
            turn = [in_fresh_process(open_session, path)]
            turn += [in_fresh_process(import_model, path, {"shapes": SHAPES})]
            turn += in_fresh_process(compile_cold, path, SHAPES)[:2]
            sizes = {"dims": {"n": 4, "m": 6}}
            turns.append(turn + [in_fresh_process(import_model, x, sizes) for x in chains.values()])
    session, imported, compiled, memory, small, large = map(statistics.median, zip(*turns))
    return [
        (
            f"BERT-large: import, {imported:.2f} s, over the session's {session:.2f} s",
            imported / session,
            1,
        ),
        (
            f"BERT-large: cold compile and save, {compiled:.1f} s, over the same",
            compiled / session,
            8,
        ),
        ("BERT-large: peak memory over the weights", memory, 2.5),
        (f"import of 50,000 nodes, {large:.2f} s, over 5,000, {small:.2f} s", large / small, 12),
    ]


GROUPS = {
    "bert": bert_rows,
    "resnet": resnet_rows,
    "scaling": scaling_rows,
    "repeating": repeating_rows,
    "piper": piper_rows,
    "gpu": gpu_rows,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", default=GROUPS, help=", ".join(GROUPS))
    rows = [row for name in parser.parse_args().groups for row in GROUPS[name]()]
    print(f"{host.cpu_name()}\n\n| measure | ratio | at most |\n|---|---|---|")
    for label, ratio, limit in rows:
        print(f"| {label} | {ratio:.2f} | {limit}{' missed' * (ratio > limit)} |")
    return int(any(ratio > limit for _, ratio, limit in rows))


if __name__ == "__main__":
    sys.exit(main())
