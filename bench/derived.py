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
