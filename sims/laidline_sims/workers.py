"""Runs tasks in this process, in local processes or on a Dask cluster, through one interface."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    Executor,
    Future,
    ProcessPoolExecutor,
    wait,
)
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice

from laidline_stream.base.errors import LaidlineError

_CONNECT_SECONDS = 10


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True, slots=True)
class Workers:
    count: int = 1
    scheduler: str | None = None  # a Dask scheduler's address, in place of local processes

    def map[Task, Result](
        self, function: Callable[[Task], Result], tasks: Iterable[Task]
    ) -> Iterator[tuple[Task, Result]]:
        """Results as they finish. Few tasks are in flight, so memory does not grow with the job."""
        tasks = iter(tasks)
        if self.count == 1 and self.scheduler is None:
            yield from ((task, function(task)) for task in tasks)
            return
        running: dict[Future[Result], Task] = {}
        with _cluster(self.scheduler) if self.scheduler else _processes(self.count) as (pool, size):
            while True:
                for task in islice(tasks, max(0, 2 * size() - len(running))):
                    running[pool.submit(function, task)] = task
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    yield running.pop(future), future.result()


@contextmanager
def _processes(count: int) -> Iterator[tuple[Executor, Callable[[], int]]]:
    # Forking would copy the threads of ONNX Runtime and the progress bar in a broken state.
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _start_worker)
    try:
        yield pool, lambda: count
    except BrokenExecutor:
        raise LaidlineError("a worker process died; run the same command to resume") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what Ctrl-C means
    threading.Thread(target=_leave_with_parent, daemon=True).start()


def _leave_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


@contextmanager
def _cluster(address: str) -> Iterator[tuple[Executor, Callable[[], int]]]:
    from distributed import Client, KilledWorker

    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise LaidlineError(f"no Dask scheduler at {address} ({error})") from None
    with client:
        try:
            yield client.get_executor(pure=False), lambda: max(1, sum(client.nthreads().values()))
        except KilledWorker:
            raise LaidlineError(f"the workers of {address} keep dying on one task") from None
