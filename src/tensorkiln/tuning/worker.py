"""A process of its own for measuring, since a candidate may crash or hang."""

import signal
import socket
import subprocess
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from tensorkiln.errors import Error
from tensorkiln.tuning.measuring import Job, Outcome, measure

_SERVE = "import sys; from tensorkiln.tuning.worker import serve; serve(int(sys.argv[1]))"


class WorkerLost(Error):
    """Through no fault of the candidate's."""


class Worker:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def __call__(self, job: Job) -> Outcome:
        process = self._process or self._start()
        try:
            self._connection.send(job)
            answer: Outcome | str = self._connection.recv()
        except (EOFError, OSError):
            status = process.wait()
            self.close()
            if status >= 0:
                raise WorkerLost(f"the measuring process ended with status {status}") from None
            return Outcome(problem="it hung" if status == -signal.SIGALRM else "it crashed")
        if isinstance(answer, str):
            raise WorkerLost(answer)
        return answer

    def close(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.wait()

    def _start(self) -> subprocess.Popen[bytes]:
        ours, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _SERVE, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._connection = Connection(ours.detach())
        return self._process


def serve(descriptor: int) -> None:
    """Until the tuner goes away."""
    connection = Connection(descriptor)
    with suppress(EOFError, OSError):
        while True:
            job = connection.recv()
            try:
                connection.send(measure(job))
            except Error as error:
                connection.send(str(error))
            signal.alarm(0)
