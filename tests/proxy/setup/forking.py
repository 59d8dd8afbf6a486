"""Gateway processes that skip their imports, which are most of a start, by forking from a server that has made them."""

import multiprocessing
import os
import subprocess
import sys

from trimtab.proxy.cli import main
from trimtab.proxy.setup.local_gateways import PROGRAM

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["pytest", "alembic.command", "httpcore2", "trimtab.proxy.cli.serve"])


class ForkedGateway:
    """As much of Popen as starting a gateway uses. The process is a real one, which takes the real command line."""

    def __init__(self, command, env, stdin, stdout, stderr, start_new_session):
        assert command[: len(PROGRAM)] == PROGRAM and stderr is stdout and start_new_session
        reader, self._writer = _context.Pipe(duplex=False)
        self._process = _context.Process(target=_run, args=(command[len(PROGRAM) :], env, reader, stdout.name))
        self._process.daemon = True
        self._process.start()
        reader.close()
        if stdin != subprocess.PIPE:
            self._writer.close()
        self.pid, self.terminate, self.kill = self._process.pid, self._process.terminate, self._process.kill

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout):
        self._process.join(timeout)
        assert self.poll() is not None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._writer.close()


def _run(arguments, environ, stdin, log):
    os.setsid()
    os.environ.clear()
    os.environ.update(environ)
    os.dup2(stdin.fileno(), 0)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream.fileno())
    main(arguments)
