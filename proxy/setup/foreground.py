"""Running a command so that, to the terminal and to its caller, this process is that command."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from types import FrameType
from typing import NoReturn

_FROM_KEYBOARD = ("SIGINT", "SIGQUIT")
_FORWARDED = (*_FROM_KEYBOARD, "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


class Foreground:
    """While `forwarding`, signals go to the command; after its end they are dropped, so that cleaning up finishes."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._early: list[int] = []

    def run(self, command: list[str], environ: Mapping[str, str]) -> int:
        """The exit code, or minus the signal that ended the command."""
        # Inherited descriptors stay open, as in `command 3< file`. Python's own are never inheritable.
        self._process = subprocess.Popen(command, env=environ, close_fds=False)
        for number in self._early:
            self._process.send_signal(number)
        return self._process.wait()

    @contextmanager
    def forwarding(self) -> Iterator[None]:
        numbers = [getattr(signal, name) for name in _FORWARDED if hasattr(signal, name)]
        # One that the caller ignores, as nohup does, stays ignored by the command too.
        previous = {n: signal.signal(n, self._forward) for n in numbers if signal.getsignal(n) != signal.SIG_IGN}
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)

    def _forward(self, number: int, _frame: FrameType | None) -> None:
        if not self._process:
            self._early.append(number)
        elif not (signal.Signals(number).name in _FROM_KEYBOARD and _owns_terminal()):
            self._process.send_signal(number)


def exit_like(code: int) -> NoReturn:
    """A shell ends a loop on Ctrl-C only if its child died of the signal, so an exit code is not enough."""
    if code < 0:
        sys.stderr.flush()
        with suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    sys.exit(code if code >= 0 else 128 - code)


def _owns_terminal() -> bool:
    """Then the terminal has sent its signal to the command already, and a second one often means "quit now"."""
    if sys.platform == "win32":
        return True
    try:
        with open(os.ctermid(), "rb", buffering=0) as terminal:  # noqa: PTH123
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
