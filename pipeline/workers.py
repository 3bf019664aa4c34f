"""Worker processes under watch, so that a decoder that crashes or hangs takes only one video with it."""

import os
import pickle
import pkgutil
import queue
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import IO, Any, Self

from dfpipe.errors import BugError, DfpipeError, TransientError

DEFAULT_STALL_SECONDS = 60
_IMPORT_SECONDS = 600  # a cluster's file system can be that slow when every node starts at once
# Not multiprocessing: Dask's workers may not use it, and it would run the user's script again.
_BOOT = (
    "import sys; sys.path[:] = sys.argv[2:]; from dfpipe.pipeline.workers import serve; serve(sys.argv[1])"
)
_THREAD_COUNTS = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"]
# glibc would hand each clip's buffers back to the system, and fault them in again for the next.
_KEEP_BUFFERS = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(128 << 20)}
CHILD_ENVIRONMENT = dict.fromkeys(_THREAD_COUNTS, "1") | _KEEP_BUFFERS
_INTERVAL_SECONDS = 0.5
_listener: Callable[[], None] | None = None
_last = 0.0
_Request = tuple[str, tuple[object, ...], str | None]  # a generator, its arguments and its setup


def stall_seconds() -> float:
    """How long work may make no progress before it is given up."""
    text = os.environ.get("DFPIPE_STALL_SECONDS") or str(DEFAULT_STALL_SECONDS)
    with suppress(ValueError):
        if 0 < float(text) < 1e9:
            return float(text)
    raise DfpipeError(f"DFPIPE_STALL_SECONDS is {text!r}: set it to a number of seconds, such as 120.")


class WorkerPool:
    """Starts one process for each thread that calls it at once, and keeps them for later calls."""

    def __init__(self) -> None:
        self._stall_seconds = stall_seconds()
        self._idle: list[_Worker] = []
        self._all: set[_Worker] = set()
        self._lock = threading.Lock()
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def prepare(self, module: str) -> None:
        """Starts a child on its imports, while the caller does its own."""
        child = _Worker(module)
        child.widen_pipe()
        with self._lock:
            self._idle.append(child)
            self._all.add(child)

    def stream(self, generator: str, *arguments: object, setup: str | None = None) -> Iterator[Any]:
        """What `module:function` yields. Any failure but a DfpipeError becomes a TransientError.

        The function that `setup` names is called first. Like the imports, it does not count as a stall.
        """
        with self._lock:
            if self._closed:
                raise TransientError("the run was stopped")
            child = self._idle.pop() if self._idle else _Worker()
            self._all.add(child)
        try:
            yield from child.stream((generator, arguments, setup), self._stall_seconds)
        finally:
            with self._lock:
                if child.is_idle:
                    self._idle.append(child)
                else:
                    self._all.discard(child)
            if not child.is_idle:
                child.kill()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            children, self._all = self._all, set()
        for child in children:
            child.kill()


class _Worker:
    def __init__(self, module: str = __name__) -> None:
        # In a session of its own, Ctrl-C reaches only the parent. It ends when the parent's pipe does.
        self._process = subprocess.Popen(
            [sys.executable, "-c", _BOOT, module, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | CHILD_ENVIRONMENT,
            start_new_session=True,
        )
        self._messages: queue.Queue[tuple[str, Any]] = queue.Queue(maxsize=4)
        threading.Thread(target=self._receive, daemon=True).start()
        self.is_idle = True

    def stream(self, request: _Request, stall_seconds: float) -> Iterator[Any]:
        assert self._process.stdin
        self.is_idle = False
        with suppress(BrokenPipeError, ValueError):  # its death is reported below
            _send(self._process.stdin, request)
        timeout: float = _IMPORT_SECONDS
        while not self.is_idle:
            try:
                kind, value = self._messages.get(timeout=timeout)
            except queue.Empty:
                raise TransientError(f"reading it made no progress for {timeout:g} s") from None
            timeout, self.is_idle = stall_seconds, kind == "done"
            if kind == "item":
                yield value
            elif value is not None:
                raise value

    def widen_pipe(self) -> None:
        """Clips then arrive twice as fast. Linux limits a user's pipes in all, so few children get this."""
        assert self._process.stdout
        if sys.platform == "linux":
            import fcntl

            with suppress(OSError, ValueError):  # past that limit, or the child has died
                fcntl.fcntl(self._process.stdout, fcntl.F_SETPIPE_SZ, 1 << 20)

    def kill(self) -> None:
        assert self._process.stdin
        self._process.kill()
        # One that waits on a stalled mount may not die at once.
        with suppress(subprocess.TimeoutExpired, OSError):
            self._process.wait(timeout=2)
            self._process.stdin.close()

    def _receive(self) -> None:
        assert self._process.stdout
        with self._process.stdout as pipe, suppress(EOFError, pickle.UnpicklingError):
            while True:
                self._put(pickle.load(pipe))
        self._put(("died", TransientError("the process reading it crashed or was killed")))

    def _put(self, message: tuple[str, Any]) -> None:
        while True:
            try:
                return self._messages.put(message, timeout=1)
            except queue.Full:
                if self._process.returncode is not None:  # killed: nobody listens any more
                    return None


def serve(module: str) -> None:
    """A worker process's main loop: it imports `module`, and runs each generator that it is sent."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library that prints must not reach the pipe
    requests: queue.Queue[_Request] = queue.Queue()

    def listen() -> None:
        try:
            while True:
                requests.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(0)

    def reply(kind: str, value: object = None) -> None:
        try:
            _send(replies, (kind, value))
        except BrokenPipeError:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    _send_heartbeats_to(lambda: reply("alive"))
    pkgutil.resolve_name(module)
    while True:
        name, arguments, setup = requests.get()
        generator = pkgutil.resolve_name(name)
        try:
            if setup:
                pkgutil.resolve_name(setup)()
            reply("alive")
            for item in generator(*arguments):
                reply("item", item)
        except (DfpipeError, TransientError) as error:
            reply("done", error)
        except Exception as error:
            reply("done", BugError(f"{type(error).__name__}: {error}", traceback.format_exc()))
        else:
            reply("done")


def _send(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def _send_heartbeats_to(listener: Callable[[], None]) -> None:
    global _listener
    _listener = listener


def heartbeat() -> None:
    """Tells the parent that a long loop is still making progress. Outside a worker it does nothing."""
    global _last
    if _listener and time.monotonic() - _last > _INTERVAL_SECONDS:
        _last = time.monotonic()
        _listener()
