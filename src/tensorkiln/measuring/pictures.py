"""Images as inputs. A wrong layout or scale would go unnoticed, so neither has a default."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tensorkiln.base.dtypes import Array
from tensorkiln.base.narrow import wide
from tensorkiln.errors import InputError, OptionError, located, optional_module, summary
from tensorkiln.runtime.manifest import TensorInfo

_SUFFIXES = "avif", "bmp", "gif", "jpeg", "jpg", "pgm", "png", "ppm", "tif", "tiff", "webp"
_LAYOUTS = "NCHW", "NHWC", "CHW", "HWC", "NHW", "HW"
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_BILINEAR = 2


def is_picture(path: Path) -> bool:
    return path.suffix[1:].lower() in _SUFFIXES


@dataclass(frozen=True)
class Picturing:
    """A pixel from 0 to 255 becomes `(pixel * scale - mean) / std`."""

    layout: str | None = None
    scale: float | None = None
    mean: tuple[float, ...] = (0,)
    std: tuple[float, ...] = (1,)
    bgr: bool = False
    resize: bool = False

    def read(self, path: Path, info: TensorInfo) -> Array:
        with located(str(path)):
            layout = self._checked_layout(info)
            sizes = {"C": 1, **dict(zip(layout, info.shape))}
            numbers = self._scaled(self._pixels(_opened(path), sizes), info)[None]
        kept = numbers[tuple(slice(None) if axis in layout else 0 for axis in "NHWC")]
        axes = [axis for axis in "NHWC" if axis in layout]
        return kept.transpose([axes.index(axis) for axis in layout])

    def _checked_layout(self, info: TensorInfo) -> str:
        fitting = [each for each in _LAYOUTS if len(each) == len(info.shape)]
        if not fitting:
            raise InputError(f"an image cannot be the input {info}.")
        if (layout := (self.layout or "").upper()) not in fitting:
            choices = " or ".join(f"--layout {each}" for each in fitting)
            raise OptionError(f"say in which order the input {info} has its axes, with {choices}.")
        return layout

    def _pixels(self, image: Any, sizes: dict[str, Any]) -> Array:
        """As [height, width, channels]."""
        channels = sizes["C"] if isinstance(sizes["C"], int) else 3
        if channels not in _MODES:
            raise InputError(f"this layout would give it {channels} channels. Check --layout.")
        if channels < 4 and image.convert("RGBA").getchannel("A").getextrema()[0] < 255:
            raise InputError("it is partly transparent. Put it on a background first.")
        image = image.convert(_MODES[channels])
        given = zip((sizes["W"], sizes["H"]), image.size)
        size = tuple(wanted if isinstance(wanted, int) else own for wanted, own in given)
        if size != image.size and not self.resize:
            found, wanted = (" x ".join(map(str, each)) for each in (image.size, size))
            raise InputError(f"it is {found}, and the model takes {wanted}. --resize stretches it.")
        pixels: Array = np.atleast_3d(image.resize(size, resample=_BILINEAR))
        return pixels[..., [2, 1, 0, 3][:channels]] if self.bgr and channels > 1 else pixels

    def _scaled(self, pixels: Array, info: TensorInfo) -> Array:
        if self.scale is None and info.dtype == np.uint8 and (self.mean, self.std) == ((0,), (1,)):
            return pixels
        if self.scale is None:
            raise OptionError(
                "say how the model scales a pixel from 0 to 255, as in --scale 1/255 or --scale 1, "
                "and give any --mean and --std."
            )
        if not {len(self.mean), len(self.std)} <= {1, pixels.shape[-1]} or not all(self.std):
            raise OptionError(
                "--mean and --std take one number or one for each channel. No std is 0."
            )
        numbers = (pixels * self.scale - self.mean) / self.std
        if wide(info.dtype).kind in "iu":
            step, zero = info.quantisation or (1, 0)
            numbers = np.rint(numbers / step + zero)
            clipped = numbers.clip(np.iinfo(info.dtype).min, np.iinfo(info.dtype).max)
            if not info.quantisation and (clipped != numbers).any():
                raise OptionError(f"these flags give numbers beyond {info.dtype}. Check them.")
            numbers = clipped
        return np.asarray(numbers.astype(info.dtype))


def _opened(path: Path) -> Any:
    """Upright, as a viewer shows it, and with 8 bits for each channel."""
    library, operations = (optional_module(f"PIL.{x}", "images") for x in ("Image", "ImageOps"))
    try:
        with library.open(path) as stored:
            image = operations.exif_transpose(stored)
    except Exception as error:
        raise InputError(f"cannot read the image ({summary(error)}). Check the file.") from error
    if image.mode.startswith("I;16"):
        return library.fromarray(np.rint(np.asarray(image) / 257).astype(np.uint8))
    if image.mode in ("I", "F"):
        raise InputError("its pixels have no known range. Save them with numpy.save instead.")
    return image
