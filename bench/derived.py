"""Models as ONNX Runtime's tools leave them: optimised, halved or quantised."""

from pathlib import Path

import numpy as np
import onnx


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
