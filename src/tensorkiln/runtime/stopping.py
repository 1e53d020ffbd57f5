"""Lets Python end a native run: by a signal such as Ctrl-C, or at the caller's wish."""

import ctypes
from collections.abc import Callable, Generator
from typing import TypeAlias

from tensorkiln.errors import Stopped

ShouldStop: TypeAlias = Callable[[], object]
Question = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)


def never() -> bool:
    """For a run that only a signal can stop."""
    return False


def check(should_stop: ShouldStop | None) -> None:
    if should_stop and should_stop():
        raise Stopped("the run was told to terminate.")


class Watch:
    """Answers the question that a long run asks now and then, and keeps the reason for a yes."""

    def __init__(self) -> None:
        self.should_stop: ShouldStop | None = None
        self._reason: BaseException | None = None
        answers = self._answers()
        next(answers)
        self.question = Question(answers.send)

    def reason(self) -> BaseException:
        reason, self._reason = self._reason, None
        return reason or Stopped("the run was interrupted.")

    def _answers(self) -> Generator[int, object, None]:
        """Signal handlers run as soon as Python code does, which for a generator is inside its
        `try`. A function would get their exception before its first line, and ctypes would drop it.
        """
        answer = 0
        while True:
            try:
                yield answer
                while True:
                    check(self.should_stop)
                    yield 0
            except GeneratorExit:
                return
            except BaseException as reason:
                self._reason, answer = reason, 1
