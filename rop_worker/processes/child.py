"""A child process that is asked over a connection, and is ended when it does not answer."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from pkgutil import resolve_name

from rop_worker.monitoring.logs import configure_logging
from rop_worker.processes.startup import loading

log = logging.getLogger(__name__)


class Child:
    """Runs `main`, given as "module:function", with the child's end of the connection and then `arguments`.

    Only the child imports that module. The child ends with its parent, even one that is killed.
    """

    def __init__(self, main: str, *arguments: object, log_format: str, log_level: str = "warning") -> None:
        # The children share the cores between them, so NumPy must not start a thread for every core in each.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        self.has_hung = False  # It was ended because it did not answer in time.
        self._is_ended = False
        context = multiprocessing.get_context("spawn")  # CUDA cannot start after a fork, nor is one safe in threads.
        self._connection, theirs = context.Pipe()
        self._process = context.Process(target=_run, name=main, args=(main, theirs, arguments, log_level, log_format))
        with theirs:
            self._process.start()

    def is_alive(self) -> bool:
        """Whether the process is still running."""
        return not self._is_ended and self._process.is_alive()

    def send(self, request: object) -> None:
        """Send a request. If the child has died, the wait for its answer shows it."""
        with suppress(OSError):
            self._connection.send(request)

    def receive(self, seconds: float | None) -> bytes | None:
        """Return the child's next message. If none comes in time, whatever the cause, end it and return None."""
        with suppress(EOFError, OSError):
            if self._connection.poll(seconds):
                return self._connection.recv_bytes()
            self.has_hung = True
        self.end()
        return None

    def end(self) -> None:
        """Kill the process. Any thread may do this, and one that waits in `receive` then gets None."""
        self._is_ended = True  # A process that holds a GPU can take seconds to go.
        self._process.kill()
        self._process.join()


def _run(main: str, connection: Connection, arguments: tuple[object, ...], log_level: str, log_format: str) -> None:
    """Set up a new child process, and run its main function."""
    for number in (signal.SIGINT, signal.SIGTERM):  # Both reach the whole process group, and the parent must drain.
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # A decoder's chatter must not end up in a command's output.
    configure_logging(log_level, log_format)
    try:
        with loading():
            function = resolve_name(main)
        function(connection, *arguments)
    except (EOFError, ConnectionError):  # The parent has gone.
        pass
    except Exception:  # Through the log, which leaves out the error's message. The parent takes this as a crash.
        log.exception("a child process failed")
    os._exit(1)  # Without waiting for a thread that hangs.


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
