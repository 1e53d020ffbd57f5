"""Batch inference in Ray Data: `python examples/ray_batches.py MODEL.kiln INPUTS.npz`.

Each array in the file has a row for each example. Every node must be able to read the model.
"""

import sys
from pathlib import Path

import numpy as np
import ray

import tensorkiln


class Predictor:
    """Each actor maps the weights, so those on one machine share them."""

    def __init__(self, folder):
        self.model = tensorkiln.load(folder, threads=1)

    def __call__(self, batch):
        return self.model.run(batch)


def predict(folder, arrays, actors=2):
    rows = ray.data.from_items([dict(zip(arrays, row)) for row in zip(*arrays.values())])
    return rows.map_batches(
        Predictor,
        fn_constructor_args=[Path(folder).absolute()],
        batch_size=32,
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=actors),
        num_cpus=1,
    )


if __name__ == "__main__":
    predict(sys.argv[1], dict(np.load(sys.argv[2]))).show(1)
