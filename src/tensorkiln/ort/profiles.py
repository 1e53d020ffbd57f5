"""The trace that `enable_profiling` asks for. `tensorkiln profile` shows the kernels of a run."""

import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tensorkiln.runtime.files import replacing_file


class Profile:
    def __init__(self, prefix: str) -> None:
        self.start_ns, self._prefix = time.time_ns(), prefix
        self._events: list[dict[str, Any]] = []

    @contextmanager
    def event(self, name: str) -> Iterator[None]:
        start = time.time_ns()
        yield
        times = {"ts": (start - self.start_ns) // 1000, "dur": (time.time_ns() - start) // 1000}
        place = {"pid": os.getpid(), "tid": threading.get_native_id()}
        self._events.append(
            {"cat": "Session", "name": name, "ph": "X", **place, **times, "args": {}}
        )

    def written(self) -> str:
        name = f"{self._prefix}_{time.strftime('%Y-%m-%d_%H-%M-%S')}_{self.start_ns % 10**9}.json"
        with replacing_file(Path(name)) as staged:
            staged.write_text(json.dumps(self._events))
        return name
