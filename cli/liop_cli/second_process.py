"""A forked process that loads the SQL compiler, while this one loads the client and attests.

Either takes a quarter of a second, nearly all of it in imports, which threads cannot share out.
The fork comes before any key is read, and the child is sent only what is public or noised.
"""

import contextlib
import importlib.util
import os
import pickle
import signal
import sys
from typing import Any, BinaryIO

from liop_protocol.errors import LiopError


class SecondProcess:
    """Make it while there is one thread, and before the SDK is imported."""

    def __init__(self) -> None:
        (requests, to_child), (from_child, replies) = _pipe(), _pipe()
        self._id = os.fork()
        if not self._id:
            try:
                signal.signal(signal.SIGINT, signal.SIG_DFL)
                to_child.close()
                from_child.close()
                _serve(requests, replies)
            finally:
                os._exit(0)
        requests.close()
        replies.close()
        self._requests, self._replies = to_child, from_child

    def call(self, method: str, *arguments: object) -> Any:
        """One of the methods of `liop.analyst.compiling.HeldQuery`."""
        try:
            _send(self._requests, (method, arguments))
            value, error = pickle.load(self._replies)  # noqa: S301 (our own child wrote it)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            raise LiopError("the process that reads the SQL was killed") from None
        if error:
            raise error
        return value

    def close(self) -> None:
        # Whoever started us may have had children reaped unasked, and a request may be unsent.
        with contextlib.suppress(ProcessLookupError, ChildProcessError):
            os.kill(self._id, signal.SIGKILL)
            os.waitpid(self._id, 0)
        with contextlib.suppress(BrokenPipeError), self._replies:
            self._requests.close()


def _serve(requests: BinaryIO, replies: BinaryIO) -> None:
    """Until the pipe closes, which raises. A failure is the reply to the next request."""
    try:
        # The package without its __init__.py, which would load gRPC and the client here too.
        if package := importlib.util.find_spec("liop"):
            sys.modules["liop"] = importlib.util.module_from_spec(package)
        from liop.analyst.compiling import HeldQuery

        query = HeldQuery()
        while True:
            method, arguments = pickle.load(requests)  # noqa: S301 (our own parent wrote it)
            _send(replies, (getattr(query, method)(*arguments), None))
    except Exception as error:
        import traceback

        error.add_note("".join(traceback.format_tb(error.__traceback__)))
        _send(replies, (None, error))
        os.close(replies.fileno())
        requests.read()  # or the request might meet a closed pipe, and the reply go unread


def _send(pipe: BinaryIO, message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def _pipe() -> tuple[BinaryIO, BinaryIO]:
    reader, writer = os.pipe()
    return os.fdopen(reader, "rb"), os.fdopen(writer, "wb")
