"""The command line, for a process that must not outlive its parent: it ends when its standard input closes."""

import os
import signal
import threading

from trimtab.proxy.cli import main


def _follow_parent() -> None:
    os.read(0, 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    threading.Thread(target=_follow_parent, daemon=True).start()
    main(prog_name="trimtab")
