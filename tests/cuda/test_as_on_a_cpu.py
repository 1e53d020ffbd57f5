"""Tests that were written for a CPU. In this folder, the default target is the GPU."""

# ruff: noqa: F401, F403

import numpy as np
import pytest

from tests.dynamic.test_control_flow import *
from tests.dynamic.test_sizes import (
    test_a_shape_from_data_has_to_fit,
    test_a_size_that_turns_out_to_be_one_broadcasts,
    test_shapes_that_the_graph_computes,
    test_sparse_to_dense_with_counts,
)
from tests.dynamic.test_state import (
    proto,
    test_a_refused_run_leaves_the_state_and_the_buffers_alone,
    test_a_seed_gives_a_sequence_that_reset_starts_again,
    test_parameters_are_replaced_without_compiling_again,
    test_random_operators_have_their_distributions,
)
from tests.frontends.test_operators import test_in_generated_code as test_onnx_operators
from tests.frontends.test_trees import test_other_aggregates, test_sets_of_members_and_shared_leaves
from tests.kernels.test_selection import *
from tests.random_cnns import RandomCnn
from tests.random_graphs import RandomGraph


@pytest.mark.parametrize("seed", range(6))
def test_random_graphs_match_numpy(seed):
    case = RandomGraph(seed)
    if seed % 3:
        case.net.make_symbolic(shared=seed % 3 == 1)
    for ours, expected in zip(case.net.run(*case.outputs), case.expected, strict=True):
        np.testing.assert_allclose(ours, expected, 1e-3, 1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_random_networks_match(seed):
    case = RandomCnn(seed, symbolic=seed % 3 == 0)
    case.net.check(*case.outputs, tolerance=1e-4)
