"""Other Pythons that compile beside this one.

They are plain subprocesses. `multiprocessing` would run a script's `__main__` again and is barred
in a daemonic worker, and a fork is unsafe among threads. They are only ever a short cut: whatever
one fails to do is done in this process, which then also shows any error.
"""

import gc
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO, Any, NamedTuple, Self, TypeVar

from apc.driver.garbage import collect_young
from apc.driver.release import release_digest

Result = TypeVar("Result")

_BOOT = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(sys.argv[1])"


class _Job(NamedTuple):
    task: Callable[[], Any]
    outcome: Future[Any]

    def run_here(self) -> None:
        try:
            self.outcome.set_result(self.task())
        except Exception as error:
            self.outcome.set_exception(error)


class _WorkerFailed(Exception):
    pass


class Workers:
    """`module` is what a worker imports before it takes a task."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._started: list[tuple[subprocess.Popen[bytes], threading.Thread]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process, _thread in self._started:
            process.kill()
            self._jobs.put(None)
        for process, thread in self._started:
            thread.join()
            with suppress(OSError), process:  # which closes its pipes, and waits for it
                pass

    def start(self, count: int) -> None:
        """Until there are so many. It returns at once, and they join in when they are ready."""
        # A frozen or an embedding program is no Python, and would start a copy of itself.
        is_python = Path(sys.executable or "").name.lower().startswith("python")
        if not is_python or getattr(sys, "frozen", False):
            return
        with suppress(OSError, RuntimeError):  # the system allows no more processes or threads
            while len(self._started) < count:
                self._start_one()

    def _start_one(self) -> None:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _BOOT, self._module, *map(os.fspath, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        thread = threading.Thread(target=self._feed, args=[process], daemon=True)
        try:
            thread.start()
        except RuntimeError:
            with process:
                process.kill()
            raise
        self._started.append((process, thread))

    def run(self, tasks: Sequence[Callable[[], Result]]) -> list[Callable[[], Result]]:
        """Does the tasks, which must pickle, starting with the first. For each it gives a function
        that returns its result or raises its error."""
        jobs = [_Job(task, Future()) for task in tasks]
        for job in jobs:
            self._jobs.put(job)
        for job in self._unclaimed():
            job.run_here()
            collect_young()
        return [job.task if _is_lost(job) else job.outcome.result for job in jobs]

    def _unclaimed(self) -> Iterator[_Job]:
        with suppress(Empty):
            while job := self._jobs.get_nowait():
                yield job

    def _feed(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin is not None and process.stdout is not None
        try:
            if pickle.load(process.stdout) != release_digest():
                return  # the package was upgraded after this process had imported it
        except Exception:
            return
        while job := self._jobs.get():
            try:
                _send(job.task, process.stdin)
                job.outcome.set_result(pickle.load(process.stdout))
            except Exception:
                job.outcome.set_exception(_WorkerFailed())
                return


def _is_lost(job: _Job) -> bool:
    return isinstance(job.outcome.exception(), _WorkerFailed)


def _send(message: object, pipe: IO[bytes]) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def serve(module: str) -> None:
    """A worker's life. It ends when its input does, or with the first task that fails."""
    results = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a stray print must not reach the pipe
    gc.disable()
    import_module(module)
    gc.freeze()
    _send(release_digest(), results)
    while True:
        task = pickle.load(sys.stdin.buffer)
        _send(task(), results)
        collect_young()
