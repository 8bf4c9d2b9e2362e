"""Signals that would end the program, put off until its work is saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_ENDING = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


@dataclass
class StopRequest:
    """The signal that has come, if any."""

    number: int | None = None

    def __bool__(self) -> bool:
        return self.number is not None

    def obey(self) -> None:
        """End the program, if asked to, by an exception that lets ``finally`` blocks run."""
        if self.number == signal.SIGINT:
            raise KeyboardInterrupt
        if self.number is not None:
            raise SystemExit(128 + self.number)


@contextmanager
def deferred_signals() -> Iterator[StopRequest]:
    """Turn Ctrl-C, SIGTERM and SIGHUP into a request, which is obeyed at the end if not before.

    A second Ctrl-C is obeyed at once. A signal that is ignored, as under ``nohup``, stays ignored.
    """
    request = StopRequest()

    def note(number: int, _frame: object) -> None:
        if number == request.number == signal.SIGINT:
            request.obey()
        request.number = request.number or number

    heard = _ENDING if threading.current_thread() is threading.main_thread() else []
    previous = {number: signal.signal(number, note) for number in heard if signal.getsignal(number) != signal.SIG_IGN}
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
    request.obey()
