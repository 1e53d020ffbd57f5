"""What needs LiteRT as its oracle, which a machine with a card may lack."""

import pytest

pytest.importorskip("ai_edge_litert")

from tests.fuzzing.trial import Trial
from tests.tflite.test_operators import (  # noqa: F401
    test_in_generated_code,
    test_recurrent_layers_keep_their_state_until_a_reset,
    test_resource_variables_form_a_delay_line,
)


@pytest.mark.parametrize("seed", range(4))
def test_random_graphs_match_their_oracle(seed):
    assert Trial(seed, 12, on_a_gpu=True).failure() is None
