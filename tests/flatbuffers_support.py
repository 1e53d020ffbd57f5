"""Writing small TFLite models, and holding compiled code against LiteRT and TFLite Micro."""

import importlib.util
from dataclasses import dataclass

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

import tensorkiln
from bench.litert import ORACLES
from tests.support import assert_close, run

ROUNDINGS = ["litert", *["tflite-micro"] * bool(importlib.util.find_spec("tflite_micro"))]


@dataclass
class Quantised:
    data: np.ndarray
    scale: object
    zero: int = 0
    axis: int = 0


def integers(*shape, seed=0, dtype=np.int8, most=None):
    low, high = (-most, most) if most else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.random.default_rng([seed, *shape]).integers(low, high, shape, dtype, endpoint=True)


class Flat:
    """Tensors are numbers. Subgraphs share the model's lists of buffers and operator codes."""

    def __init__(self, outer=None):
        self.model = outer.model if outer else schema.ModelT()
        if not outer:
            self.model.version, self.model.buffers = 3, [schema.BufferT()]
            self.model.operatorCodes, self.model.subgraphs = [], []
        self.graph, self.feeds, self.number = schema.SubGraphT(), {}, len(self.model.subgraphs)
        self.graph.tensors, self.graph.inputs, self.graph.operators = [], [], []
        self.model.subgraphs.append(self.graph)

    def tensor(self, like, **fields):
        """Of the shape, type and quantisation of an array or a `Quantised`."""
        tensor, data = schema.TensorT(), _data(like)
        tensor.name, tensor.shape = f"t{len(self.graph.tensors)}", list(data.shape)
        tensor.type = getattr(schema.TensorType, data.dtype.name.upper())
        if isinstance(like, Quantised):
            tensor.quantization = given = schema.QuantizationParametersT()
            given.scale, given.quantizedDimension = np.ravel(like.scale).tolist(), like.axis
            given.zeroPoint = [like.zero] * len(given.scale)
        vars(tensor).update(fields)
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, like, **fields):
        self.graph.inputs.append(number := self.tensor(like, **fields))
        self.feeds[self.graph.tensors[number].name] = _data(like)
        return number

    def constant(self, like):
        self.model.buffers.append(buffer := schema.BufferT())
        buffer.data = np.frombuffer(_data(like).tobytes(), np.uint8)
        return self.tensor(like, buffer=len(self.model.buffers) - 1)

    def op(self, name, operands, results, options=None, intermediates=(), custom=None, **fields):
        """`results` are examples. `options` is the schema's name for them, less "Options"."""
        code, operator = schema.OperatorCodeT(), schema.OperatorT()
        code.builtinCode, code.customCode = getattr(schema.BuiltinOperator, name), custom
        code.version = 2 if name == "BROADCAST_TO" else 1
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        self.model.operatorCodes.append(code)
        operator.opcodeIndex = len(self.model.operatorCodes) - 1
        operator.inputs = [
            x if type(x) is int else -1 if x is None else self.constant(x) for x in operands
        ]
        operator.outputs = [self.tensor(each) for each in results]
        operator.intermediates = [self.tensor(each) for each in intermediates] or None
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            operator.builtinOptions = getattr(schema, f"{options}OptionsT")()
            assert fields.keys() <= vars(operator.builtinOptions).keys()
            vars(operator.builtinOptions).update(fields)
        self.graph.operators.append(operator)
        return list(operator.outputs)

    def finish(self, *outputs):
        self.graph.outputs = list(outputs)
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def check(self, *outputs, rounding="litert", calls=1, **options):
        """Integers must be equal. Gives the compiled model."""
        data = self.finish(*outputs)
        model = tensorkiln.compile(data, rounding=rounding, **options)
        oracle = ORACLES[rounding](data)
        for _ in range(calls):
            assert_close(run(model, self.feeds), oracle(*self.feeds.values()))
        return model


def _data(like):
    if isinstance(like, Quantised):
        return like.data
    return np.asarray(like, np.int32 if isinstance(like, list) else None)
