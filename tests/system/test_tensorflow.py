import numpy as np
import pytest

import tensorkiln
from tests.support import assert_close, normal, under_every_executor

pytestmark = pytest.mark.frameworks


@pytest.fixture
def tf():
    import tensorflow

    tensorflow.keras.utils.set_random_seed(0)
    return tensorflow


def test_a_keras_model_matches_as_an_object_a_file_and_a_saved_model(tf, tmp_path):
    layers = tf.keras.layers
    image, extra = tf.keras.Input((24, 24, 3), name="image"), tf.keras.Input((5,), name="extra")
    x = layers.BatchNormalization(momentum=0)(layers.Conv2D(16, 3, 2, "same")(image))
    x = layers.SeparableConv2D(24, 3, activation="gelu")(layers.ReLU(6)(x))
    x = layers.LSTM(8)(layers.Reshape((-1, 24))(layers.MaxPool2D()(x)))
    keras = tf.keras.Model(
        [image, extra], layers.Dense(7)(layers.Concatenate()([layers.Dropout(0.5)(x), extra]))
    )
    keras([normal(4, 24, 24, 3) + 1, normal(4, 5)], training=True)
    keras.save(tmp_path / "net.keras")
    keras.export(tmp_path / "saved", verbose=False)
    for source in (tensorkiln.from_tensorflow(keras), tmp_path / "net.keras", tmp_path / "saved"):
        model = tensorkiln.compile(source)
        for batch in (1, 3):
            feeds = {"image": normal(batch, 24, 24, 3), "extra": normal(batch, 5)}
            assert_close(model.run(feeds).values(), [keras([*feeds.values()])], 1e-4)


def test_a_function_matches_with_its_results_in_order(tf):
    weight = tf.Variable(normal(4, 3))
    function = tf.function(lambda x: [tf.nn.softmax(x @ weight * n) for n in range(12)])
    spec = tf.TensorSpec([None, 4], name="x")
    for graph in (
        tensorkiln.from_tensorflow(function, [spec]),
        tensorkiln.from_tensorflow(function.get_concrete_function(spec)),
    ):
        assert_close(tensorkiln.compile(graph)(x=normal(5, 4)).values(), function(normal(5, 4)))
    with pytest.raises(tensorkiln.Error, match="input_signature"):
        tensorkiln.from_tensorflow(function)


def test_a_graph_def_whose_sizes_depend_on_data(tf, tmp_path):
    with tf.Graph().as_default() as graph:
        ids, size = (tf.compat.v1.placeholder(tf.int32, *x) for x in (([7], "ids"), ([1], "size")))
        values, _, counts = tf.unique_with_counts(ids)
        dense = tf.raw_ops.SparseToDense
        results = [
            tf.identity(values, "values"),
            dense(
                sparse_indices=values,
                output_shape=size,
                sparse_values=counts,
                default_value=0,
                validate_indices=False,
                name="counts",
            ),
            dense(
                sparse_indices=values,
                output_shape=size,
                sparse_values=1.0,
                default_value=-1.0,
                validate_indices=False,
                name="seen",
            ),
        ]
    (path := tmp_path / "frozen.pb").write_bytes(graph.as_graph_def().SerializeToString())
    compiled = under_every_executor(path)
    for feeds in ([[3, 1, 3, 7, 1, 3, 0], [9]], [[2] * 7, [3]]):
        feeds = list(map(np.int32, feeds))
        expected = tf.compat.v1.Session(graph=graph).run(results, dict(zip((ids, size), feeds)))
        assert_close(compiled(*feeds), expected)
    with pytest.raises(tensorkiln.Error, match=r"(?s)graph executor.*depends on the data"):
        tensorkiln.compile(tensorkiln.from_tensorflow(graph.as_graph_def()), executor="graph")


def test_what_cannot_be_converted_gets_the_reason(tf, tmp_path):
    with pytest.raises(tensorkiln.Error, match="Cholesky"):
        tensorkiln.from_tensorflow(tf.function(tf.linalg.cholesky), [tf.TensorSpec([3, 3])])
    total = tf.Variable(0.0)
    with pytest.raises(tensorkiln.Error):
        tensorkiln.from_tensorflow(tf.function(lambda x: total.assign_add(x)), [tf.TensorSpec([])])
    (tmp_path / "saved_model.pb").write_bytes(b"nonsense")
    with pytest.raises(tensorkiln.Error, match="cannot load"):
        tensorkiln.compile(tmp_path)
