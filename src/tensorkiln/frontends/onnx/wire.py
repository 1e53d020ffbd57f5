"""Takes large tensors out of a serialised model before protobuf copies them.

Each is replaced by a reference to external data, whose location stands for the model file itself.
"""

from collections.abc import Iterator, Mapping

from google.protobuf.message import DecodeError
from onnx import TensorProto

THIS_FILE = "\0"

_LARGE = 4096
_DEEPEST = 100
_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5
_RAW_DATA = 9

_PATHS_TO_TENSORS: Mapping[str, Mapping[int, str]] = {
    "model": {7: "graph"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph"},
    "tensor": {},
}


def without_large_tensors(data: memoryview) -> bytes:
    return _strip(data, "model", 0, len(data), 0)


def _strip(data: memoryview, message: str, start: int, end: int, depth: int) -> bytes:
    if depth > _DEEPEST:
        raise DecodeError("messages nest too deeply")
    pieces: list[bytes | memoryview] = []
    for number, begin, payload, stop in _large_fields(data, start, end):
        if message == "tensor" and number == _RAW_DATA:
            replacement = _reference(payload, stop - payload)
        elif inner := _PATHS_TO_TENSORS[message].get(number):
            body = _strip(data, inner, payload, stop, depth + 1)
            replacement = _encode(number << 3 | _BYTES) + _encode(len(body)) + body
        else:
            continue
        pieces += [data[start:begin], replacement]
        start = stop
    return b"".join([*pieces, data[start:end]])


def _reference(offset: int, length: int) -> bytes:
    tensor = TensorProto()
    for key, value in (("location", THIS_FILE), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))
    return bytes(tensor.SerializeToString())


def _large_fields(data: memoryview, at: int, end: int) -> Iterator[tuple[int, int, int, int]]:
    """For each: its number, and where it begins, its payload begins and it stops."""
    while at < end:
        begin = at
        tag, at = _decode(data, at, end)
        kind = tag & 7
        if kind in (_VARINT, _BYTES):
            length, payload = _decode(data, at, end)
            at = payload + length if kind == _BYTES else payload
        elif kind in (_FIXED32, _FIXED64):
            at += 4 if kind == _FIXED32 else 8
        else:
            raise DecodeError("unknown kind of field")
        if at > end:
            raise DecodeError("a field runs past the end")
        if kind == _BYTES and length >= _LARGE:
            yield tag >> 3, begin, payload, at


def _decode(data: memoryview, at: int, end: int) -> tuple[int, int]:
    number = 0
    for count, byte in enumerate(data[at : min(at + 10, end)]):
        number |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return number, at + count + 1
    raise DecodeError("a number runs past the end")


def _encode(number: int) -> bytes:
    groups = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])
