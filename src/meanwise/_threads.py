"""The package's thread pool, safe under the caller's own threads and after a fork."""

__lazy_modules__ = ["threadpoolctl"]

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path

from threadpoolctl import ThreadpoolController

from meanwise._validation import validate_count

_thread_state = threading.local()
_blas_lock = threading.Lock()


def get_thread_count() -> int:
    """Return `MEANWISE_THREADS`, or else the number of CPUs that this process may use."""
    if setting := os.environ.get("MEANWISE_THREADS"):
        return validate_count("MEANWISE_THREADS", int(setting) if setting.isdigit() else setting)
    has_affinity = hasattr(os, "sched_getaffinity")
    cpu_count = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return math.ceil(min(cpu_count, _read_cpu_quota()))


def _read_fields(path: str) -> list[str]:
    """Return the whitespace-separated fields of the file at `path`; none if it is unreadable."""
    try:
        return Path(path).read_text("utf-8").split()
    except OSError:
        return []


@cache
def _read_cpu_quota() -> float:
    """Return the smallest CPU quota of this process's cgroup and its ancestors, in CPUs."""
    groups = {Path("/")}
    for entry in _read_fields("/proc/self/cgroup"):
        group = Path(entry.rpartition(":")[2])
        groups |= {group, *group.parents}
    quotas = []
    for group in groups:
        version_2 = _read_fields(f"/sys/fs/cgroup{group / 'cpu.max'}")
        fields = version_2 or [
            *_read_fields(f"/sys/fs/cgroup/cpu{group / 'cpu.cfs_quota_us'}"),
            *_read_fields(f"/sys/fs/cgroup/cpu{group / 'cpu.cfs_period_us'}"),
        ]
        if len(fields) == 2 and fields[0].isdigit():  # "max" and "-1" mean unlimited.
            quotas.append(int(fields[0]) / int(fields[1]))
    return min(quotas, default=math.inf)


@cache
def _get_pool(thread_count: int) -> ThreadPoolExecutor:
    mark_worker = partial(setattr, _thread_state, "is_worker", True)
    return ThreadPoolExecutor(thread_count, "meanwise", initializer=mark_worker)


class _BlasLimit:
    """The process-wide limit of one BLAS thread, which lasts until its last user releases it."""

    def __init__(self) -> None:
        self.controller = ThreadpoolController().select(user_api="blas")
        self.user_count, self.restore_stack = 0, ExitStack()


_get_blas_limit = cache(_BlasLimit)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Run BLAS on the calling threads. Its own threads would compete with those of the pool."""
    with _blas_lock:
        limit = _get_blas_limit()
        if not limit.user_count:
            limit.restore_stack.enter_context(limit.controller.limit(limits=1))
        limit.user_count += 1
    try:
        yield
    finally:
        with _blas_lock:
            limit.user_count -= 1
            if not limit.user_count:
                limit.restore_stack.close()


if hasattr(os, "register_at_fork"):  # A forked child inherits the pool but none of its threads.
    os.register_at_fork(after_in_child=_get_pool.cache_clear)
    os.register_at_fork(
        before=_blas_lock.acquire,
        after_in_parent=_blas_lock.release,
        after_in_child=_blas_lock.release,
    )


def _submit_task[T, R](pool: ThreadPoolExecutor, function: Callable[[T], R], item: T) -> Future[R]:
    """Schedule ``function(item)``, or run it inline once the interpreter is shutting down."""
    try:
        return pool.submit(function, item)
    except RuntimeError:
        future: Future[R] = Future()
    future.set_result(function(item))
    return future


def split_range(size: int, length: int) -> list[slice]:
    """Return consecutive slices of ``range(size)``, of `length` items each or at least 1."""
    length = max(length, 1)
    return [slice(start, min(start + length, size)) for start in range(0, size, length)]


def run_tasks[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    return list(map_in_order(function, items))


def map_in_order[T, R](
    function: Callable[[T], R], items: Iterable[T], *, max_ahead: int | None = None
) -> Iterator[R]:
    """Run `map` on the pool, or on the calling thread for a sequence of one item.

    Read-ahead is bounded, so memory is too and Ctrl-C acts promptly.
    """
    thread_count = 1 if isinstance(items, Sized) and len(items) < 2 else get_thread_count()
    if thread_count == 1 or getattr(_thread_state, "is_worker", False):
        yield from map(function, items)
        return
    pool, max_pending = _get_pool(thread_count), 2 * thread_count
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(_submit_task(pool, function, item))
            if len(pending) > min(max_pending, max_ahead or max_pending):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
