"""Run torch's work, the tuning of graphs, and decoding for a GPU in processes of their own.

The caller then never pays for importing torch, and FAISS never meets torch's OpenMP runtime, which
crashes on macOS. multiprocessing's spawn method would run the user's script again, and loky's
workers outlive a killed parent: `benchmarks/worker_pools.py` measures both pools.
"""

import gc
import os
import pickle
import pkgutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

from featx.errors import FeatxError, command_line_spelling, on_command_line

_HEARTBEAT = b"."
_hosted_objects: list[Any] = []


def call(function: str, *arguments: Any) -> Any:
    """Call `package.module:function` in a child. Its result or its user error comes back."""
    with closing(WorkerProcess()) as worker:
        return worker.call(function, *arguments, is_last=True)


class WorkerProcess:
    """A process that answers one call after another."""

    def __init__(
        self, environment: Mapping[str, str] | None = None, file_descriptors: Sequence[int] = ()
    ) -> None:
        # The child must find this same featx, and must not import from the user's working folder.
        search_path = [str(Path(entry).resolve()) for entry in sys.path if entry]
        # OpenMP's threads spin while they wait, which is very slow beside a busy process.
        environment = {"OMP_WAIT_POLICY": "passive", **os.environ, **(environment or {})}
        # Ctrl-C reaches the main thread alone. For another, the child must end by itself.
        on_main_thread = threading.current_thread() is threading.main_thread()
        interruptible = not on_main_thread and callable(signal.getsignal(signal.SIGINT))
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, "SIG_DFL" if interruptible else "SIG_IGN"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=file_descriptors,
            env=environment | {"PYTHONPATH": os.pathsep.join(search_path)},
        )
        self._requests = cast(IO[bytes], self._process.stdin)
        self._answers = cast(IO[bytes], self._process.stdout)

    def call(self, function: str, *arguments: Any, is_last: bool = False) -> Any:
        with suppress(OSError):  # the child has ended, as reading will show
            self._requests.write(pickle.dumps((function, arguments, on_command_line())))
            self._requests.close() if is_last else self._requests.flush()
        try:
            result = _receive(self._answers)
        except EOFError:
            if (status := self._process.wait()) == -signal.SIGINT:
                raise KeyboardInterrupt from None
            # Python ends with 1, after it has printed the reason.
            cause = "" if status == 1 else " It may have run out of memory."
            raise FeatxError(
                f"The process running {function} ended with status {status}.{cause}"
            ) from None
        if isinstance(result, Exception):
            raise result
        return result

    def close(self) -> None:
        with suppress(OSError), self._process:
            self._process.kill()


class IsolatedObject:
    """A proxy for the methods of an object that lives in a worker process. Not thread-safe.

    The first method call starts the process, and calls `factory`, a `package.module:function`,
    with `arguments`. `process_options` are those of `WorkerProcess`.
    """

    def __init__(self, factory: str, *arguments: Any, **process_options: Any) -> None:
        self._factory, self._arguments, self._options = factory, arguments, process_options
        self._worker: WorkerProcess | None = None

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if self._worker is None:
            self._worker = WorkerProcess(**self._options)
            self._worker.call(f"{__name__}:_host_object", self._factory, self._arguments)
        return partial(self._worker.call, f"{__name__}:_call_hosted_method", method)

    def close(self) -> None:
        if self._worker:
            self._worker.close()


def _host_object(factory: str, arguments: Sequence[Any]) -> None:
    _hosted_objects.append(pkgutil.resolve_name(factory)(*arguments))


def _call_hosted_method(method: str, *arguments: Any) -> Any:
    return getattr(_hosted_objects[0], method)(*arguments)


def _send(result: Any, pipe: IO[bytes]) -> None:
    content = pickle.dumps(result, pickle.HIGHEST_PROTOCOL)
    pipe.writelines([b"%d\n" % len(content), content])
    pipe.flush()


def _receive(pipe: IO[bytes]) -> Any:
    header = pipe.readline().lstrip(_HEARTBEAT)
    if not header.endswith(b"\n") or len(content := pipe.read(int(header))) < int(header):
        raise EOFError
    return pickle.loads(content)


def _exit_with_parent(pipe: int, writing: threading.Lock) -> None:
    """A write fails once the parent is gone. Waiting in a read would hang imports on Windows."""
    try:
        while True:
            with writing:
                os.write(pipe, _HEARTBEAT)
            time.sleep(0.05)
    except OSError:
        os._exit(1)


def _serve() -> None:
    gc.set_threshold(100_000)  # collections would take a fifth of torch's import and export
    signal.signal(signal.SIGINT, signal.Handlers[sys.argv[1]])
    answers, writing = os.fdopen(os.dup(1), "wb"), threading.Lock()
    os.dup2(2, 1)  # what libraries print is not data
    heartbeat = answers.fileno(), writing
    threading.Thread(target=_exit_with_parent, args=heartbeat, daemon=True).start()
    while sys.stdin.buffer.peek(1):  # type: ignore[attr-defined, union-attr]
        result = _answer(sys.stdin.buffer)
        with writing, suppress(BrokenPipeError):
            _send(result, answers)
    os._exit(0)  # unloading torch takes most of a second


def _answer(requests: IO[bytes]) -> Any:
    try:
        function, arguments, from_shell = pickle.load(requests)
        with command_line_spelling() if from_shell else nullcontext():
            return pkgutil.resolve_name(function)(*arguments)
    except (FeatxError, OSError) as error:
        return error
    except ImportError as error:
        return FeatxError(
            f"This needs torch, torchvision and timm, and they cannot be loaded: {error}. Install "
            "featx with its dependencies, from its folder, with: pip install ."
        )


if __name__ == "__main__":
    _serve()
