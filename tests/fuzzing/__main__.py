import argparse
import sys
from pathlib import Path

import numpy as np

from tests.cuda.emulation import emulate, has_card
from tests.fuzzing.trial import Trial

parser = argparse.ArgumentParser(description="Each seed is a batch of random graphs.")
parser.add_argument("first", type=int)
parser.add_argument("count", type=int)
parser.add_argument("--graphs", type=int, default=20, help="in a batch")
parser.add_argument("--failures", type=Path, default=Path("fuzzing-failures"))
parser.add_argument("--cuda", action="store_true", help="on a GPU, or else an emulated one")
options, failed = parser.parse_args(), False
if options.cuda and not has_card():
    emulate()

for seed in range(options.first, options.first + options.count):
    trial = Trial(seed, options.graphs, options.cuda)
    if failure := trial.failure():
        (cut, failure), failed = trial.shrunk(failure), True
        data, feeds = trial.grower.serialise(cut)
        options.failures.mkdir(exist_ok=True)
        (options.failures / f"{seed}.{trial.grower.suffix}").write_bytes(data)
        np.savez(options.failures / f"{seed}.npz", **feeds)
        settings = trial.options.target, trial.options.executor, trial.options.goal
        print(f"{seed} FAILED at {failure.stage} with {settings}: {failure.detail}")
        for step in cut.walk()[1]:
            shapes = [getattr(x, "shape", x) for x in step.operands]
            print(f"    {step.operator}{shapes} -> {step.results[0].dtype}{step.results[0].shape}")
    else:
        print(f"{seed} passed")
    sys.stdout.flush()
sys.exit(failed)
