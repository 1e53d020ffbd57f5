"""Everything that needs a card, in ten minutes and with no network: `python -m bench.gpu`.

The tests and compute-sanitizer run while the benchmarks compile. Then the benchmarks have the
machine to themselves, one after the other. Each part is a process, so a failure spoils no other.
"""

import argparse
import os
import signal
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from subprocess import PIPE, Popen
from threading import Timer

JOBS = [
    *(f"{name}:{x}" for name in ("bert", "resnet", "tilings") for x in ("float32", "float16")),
    "large batched",
]
PREPARING_SECONDS, TIMING_SECONDS = 380, 28
_SANITIZERS = ("memcheck", "racecheck", "synccheck")


class Part:
    def __init__(self, name: str, command: list[str], logs: Path, has_rows: bool = False) -> None:
        self.name, self.log = name, logs / f"{name.replace(':', '-').replace(' ', '-')}.log"
        with self.log.open("w") as log:
            streams = {"stdin": PIPE, "stdout": PIPE if has_rows else log, "stderr": log}
            self.process = Popen(command, text=True, start_new_session=True, **streams)

    def prepare(self) -> None:
        """Until it has ended, or waits to be timed."""
        with self._limited(PREPARING_SECONDS):
            self.process.stdout.readline() if self.process.stdout else self.process.wait()

    def finish(self) -> str:
        with self._limited(TIMING_SECONDS):
            return self.process.communicate("\n")[0] or ""

    def stop(self) -> None:
        if self.process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)

    @property
    def verdict(self) -> str:
        verdicts = {0: "passed", -signal.SIGKILL: f"FAILED to end in time; see {self.log}"}
        return f"{self.name}: {verdicts.get(self.process.returncode, f'FAILED; see {self.log}')}"

    @contextmanager
    def _limited(self, seconds: float) -> Iterator[None]:
        (timer := Timer(seconds, self.stop)).start()
        try:
            yield
        finally:
            timer.cancel()


def started(logs: Path, is_rehearsal: bool) -> Iterator[Part]:
    """The driver is asked on purpose whether there is a context, which is no error."""
    tests = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-m", "cuda and not models"]
    tests += ["-k", "test_an_index_has_64"] * is_rehearsal
    kernels = "tests/cuda/test_kernels.py"
    yield Part("tests", [*tests, *([kernels] if is_rehearsal else ["-n", "4", "tests/cuda"])], logs)
    for tool in _SANITIZERS:
        flags = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
        yield Part(tool, ["env", "compute-sanitizer", *flags, *tests, kernels], logs)
    for job in JOBS:
        command = [sys.executable, "-m", "bench.gpu.job", *job.split(), "--wait"]
        yield Part(job, command + ["--rehearse"] * is_rehearsal, logs, has_rows=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=Path, default=Path("gpu-logs"), help="a folder")
    parser.add_argument("--rehearse", action="store_true", help="with tiny sizes, on an emulator")
    options, table = parser.parse_args(), ""
    options.logs.mkdir(parents=True, exist_ok=True)
    parts = list(started(options.logs, options.rehearse))
    print("A rehearsal: its times mean nothing.\n" * options.rehearse)
    print("| case | ours, ms | theirs, ms | ratio | target |\n" + "|---" * 5 + "|", flush=True)
    try:
        list(ThreadPoolExecutor(len(parts)).map(Part.prepare, parts))
        for part in parts:
            print(rows := part.finish(), end="", flush=True)
            table += rows
    finally:
        for part in parts:
            part.stop()
    print("", *(part.verdict for part in parts), sep="\n")
    has_missed = "missed" in table and not options.rehearse
    return int(has_missed or any(part.process.returncode for part in parts))


if __name__ == "__main__":
    sys.exit(main())
