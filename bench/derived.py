"""Models as ONNX Runtime's tools leave them: optimised, halved or quantised."""

import logging
from pathlib import Path

import numpy as np
import onnx
from onnx import version_converter

_FIRST_WITH_CHANNELS = 13


def optimised(source: Path, path: Path) -> None:
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(str(source), "bert", opt_level=0).save_model_to_file(str(path))


def halved(source: Path, path: Path) -> None:
    from onnxruntime.transformers.float16 import convert_float_to_float16

    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), path)


def four_bit(source: Path, path: Path) -> None:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(onnx.load(source), block_size=32)
    quantiser.process()
    onnx.save(quantiser.model.model, path)


def calibrated(style: str, source: Path, path: Path) -> None:
    """An image classifier in the `QDQ` or the `QOperator` style."""
    from onnxruntime import quantization

    class Noise(quantization.CalibrationDataReader):
        images = iter(np.random.default_rng(1).standard_normal((4, 1, 3, 224, 224), np.float32))

        def get_next(self):
            return next(({"pixel_values": image} for image in self.images), None)

    kinds = {"activation_type": quantization.QuantType.QUInt8, "per_channel": True}
    quantization.quant_pre_process(source, path, skip_symbolic_shape=True)
    quantization.quantize_static(path, path, Noise(), quantization.QuantFormat[style], **kinds)


def quantised(samples: list[dict] | None, source: Path, path: Path) -> None:
    """With a scale for each channel. Without samples it finds its ranges in each run.

    Only the products are quantised, which is the most accurate way for a transformer.
    """
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        feeds = iter(samples or ())

        def get_next(self):
            return next(self.feeds, None)

    logging.disable(logging.WARNING)
    model = onnx.load(source)
    is_old = model.opset_import[0].version < _FIRST_WITH_CHANNELS
    onnx.save(
        version_converter.convert_version(model, _FIRST_WITH_CHANNELS) if is_old else model, path
    )
    kinds = {"per_channel": True, "op_types_to_quantize": ["MatMul", "Gemm", "Conv"]}
    if samples is None:
        return quantization.quantize_dynamic(path, path, **kinds)
    others = {
        "OpTypesToExcludeOutputQuantization": kinds["op_types_to_quantize"],
        "MatMulConstBOnly": True,
    }
    unsigned = quantization.QuantType.QUInt8
    return quantization.quantize_static(
        path, path, Samples(), activation_type=unsigned, extra_options=others, **kinds
    )


KOKORO_SPECTRUM = "/decoder/decoder/generator/Concat_3_output_0"


def with_given_spectrum(source: Path, path: Path) -> None:
    """Kokoro takes the phases of numbers next to zero, so not even ONNX Runtime agrees with itself
    on its waveform. Here that spectrum is an input, and its magnitudes are a second output."""
    graph = (model := onnx.load(source)).graph
    (joining,) = (node for node in graph.node if KOKORO_SPECTRUM in node.output)
    graph.output.append(onnx.helper.make_tensor_value_info(joining.input[0], 1, [1, 11, "frames"]))
    graph.input.append(onnx.helper.make_tensor_value_info(KOKORO_SPECTRUM, 1, [1, 22, "frames"]))
    graph.node.remove(joining)
    onnx.save(model, path)
