"""The rivals, each with the `feed` and `reset` of a generator, and the speed of memory."""

import ctypes
import json
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from bench.decoders import files

CONTEXT = 2048

_READING = """
typedef long long Line __attribute__((vector_size(32)));
long long read_lines(const Line *from, long count) {
    Line sum = {0};
    for (long at = 0; at < count / STREAMS; at += 2)
        for (int stream = 0; stream < STREAMS; stream++) {
            const Line *line = from + stream * (count / STREAMS) + at;
            if (AHEAD) __builtin_prefetch(line + AHEAD);
            sum ^= line[0] ^ line[1];
        }
    return sum[0] ^ sum[1] ^ sum[2] ^ sum[3];
}
"""


class GenAi:
    def __init__(self, folder: Path, threads: int) -> None:
        import onnxruntime_genai as genai

        config, own = genai.Config(str(folder)), {"intra_op_num_threads": threads}
        config.overlay(json.dumps({"model": {"decoder": {"session_options": own}}}))
        self._model = genai.Model(config)
        settings = genai.GeneratorParams(self._model)
        settings.set_search_options(max_length=CONTEXT)
        self._generator = genai.Generator(self._model, settings)
        self.reset = self._generator.rewind_to

    def feed(self, tokens: np.ndarray) -> np.ndarray:
        self._generator.append_tokens(tokens.astype(np.int32))
        return self._generator.get_logits().ravel()


class Llama:
    def __init__(self, folder: Path, threads: int, flash: bool) -> None:
        import llama_cpp

        counts = {"n_ctx": CONTEXT, "n_threads": threads, "n_threads_batch": threads}
        self._model = llama_cpp.Llama(
            str(files.gguf_of(folder)), **counts, flash_attn=flash, verbose=False
        )
        self._logits = lambda: llama_cpp.llama_get_logits_ith(self._model.ctx, -1)

    def reset(self, length: int) -> None:
        self._model.n_tokens = length

    def feed(self, tokens: np.ndarray) -> np.ndarray:
        self._model.eval(tokens.tolist())
        return np.ctypeslib.as_array(self._logits(), [self._model.n_vocab()])


def readers(nbytes: int, threads: int) -> list[Callable[[], object]]:
    """Ways to read so many bytes and do nothing else. Machines differ in which is fastest."""
    memory, pool = np.ones(nbytes + 4096, np.uint8), ThreadPoolExecutor(threads)
    count = nbytes // threads // 256 * 8
    starts = [
        memory.ctypes.data + -memory.ctypes.data % 64 + at * count * 32 for at in range(threads)
    ]

    def reader(streams: int, ahead: int) -> Callable[[], object]:
        with tempfile.NamedTemporaryFile(suffix=".so") as library:
            flags = ["-O3", "-march=native", f"-DSTREAMS={streams}", f"-DAHEAD={ahead}"]
            command = ["cc", *flags, "-shared", "-fPIC", "-xc", "-", "-o", library.name]
            subprocess.run(command, input=_READING.encode(), check=True)
            read = ctypes.CDLL(library.name).read_lines
        read.argtypes = ctypes.c_void_p, ctypes.c_long
        return lambda: (memory, list(pool.map(read, starts, [count] * threads)))

    return [reader(streams, ahead) for streams in (1, 4) for ahead in (0, 64)]
