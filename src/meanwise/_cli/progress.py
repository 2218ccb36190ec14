"""A progress bar on standard error, which appears only on a terminal and only on long runs."""

__lazy_modules__ = ["rich.console", "rich.progress"]

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

from meanwise._io.table import TableFile

DELAY_SECONDS = 1.0
REFRESH_SECONDS = 0.1


@contextmanager
def show_progress(table: TableFile) -> Iterator[None]:
    if sys.stderr is None or not sys.stderr.isatty():
        yield
        return
    finished = threading.Event()
    pass_count, bytes_read, total_bytes = 1, 0, 0

    def record_progress(offset: int, size: int) -> None:
        nonlocal pass_count, bytes_read, total_bytes
        pass_count, bytes_read, total_bytes = pass_count + (offset < bytes_read), offset, size

    def render_progress() -> None:
        if finished.wait(DELAY_SECONDS):
            return
        with Progress(
            console=Console(stderr=True),
            transient=True,
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
        ) as bar:
            tasks = {}
            while not finished.is_set():
                is_reading = bytes_read < total_bytes
                suffix = f", pass {pass_count}" if pass_count > 1 else ""
                label = f"Reading{suffix}" if is_reading else "Working"
                if label not in tasks:
                    for task in bar.task_ids:
                        bar.remove_task(task)
                    tasks = {label: bar.add_task(label, total=total_bytes if is_reading else None)}
                bar.update(tasks[label], completed=bytes_read, refresh=True)
                finished.wait(REFRESH_SECONDS)

    table.on_progress = record_progress
    thread = threading.Thread(target=render_progress, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
