"""Lets Ctrl-C and SIGTERM wait for a checkpoint."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

_ECHO_SECONDS = 1  # a signal sent to a process and to its group comes twice


class Stopped(Exception):
    """The work was asked to stop, and has saved what it could."""


class StopRequest:
    def __init__(self) -> None:
        self.asked = self._heeded = False

    def ask(self) -> bool:
        """Returns whether anything is looking out for this."""
        self.asked = True
        return self._heeded

    @contextmanager
    def heeding(self) -> Iterator[None]:
        """A promise to look at `asked` often, and then to raise Stopped."""
        self._heeded = True
        try:
            yield
        finally:
            self._heeded = False

    @contextmanager
    def on_signals(self) -> Iterator[None]:
        """A signal asks, and ends the block as usual once that is heeded. A second does at once."""
        received: list[tuple[int, float]] = []

        def receive(number: int, _: object) -> None:
            received.append((number, time.monotonic()))
            if not self.ask() or time.monotonic() - received[0][1] > _ECHO_SECONDS:
                _leave(number)

        main = threading.current_thread() is threading.main_thread()
        before = {
            number: signal.signal(number, receive)
            for number in (signal.SIGINT, signal.SIGTERM)
            if main and signal.getsignal(number) != signal.SIG_IGN
        }
        try:
            yield
        except Stopped:
            if not received:
                raise
        finally:
            self.asked = False
            for number, handler in before.items():
                signal.signal(number, handler)
        if received:
            _leave(received[0][0])


def _leave(number: int) -> NoReturn:
    raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


STOP = StopRequest()  # the process's
