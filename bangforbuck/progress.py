"""Progress on stderr: a live bar on a terminal or in a notebook, and plain lines in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

from bangforbuck.cli.output import plain
from bangforbuck.engine.observer import Observer
from bangforbuck.engine.result import Point

LOG_SECONDS = 30  # the longest that a log stays silent


class Reporter(Observer):
    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._bars = Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            TextColumn("{task.completed:,}/{task.total:,}"),
            TimeRemainingColumn(),
            console=self._console,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            disable=not (self._console.is_terminal or self._console.is_jupyter),
        )
        self._tasks: dict[str, TaskID] = {}
        self._spoke_at = time.monotonic()
        self._first: tuple[float, int] | None = None
        self._left = ""

    def tell(self, line: str) -> None:
        self._console.print(plain(line), soft_wrap=True)
        self._spoke_at = time.monotonic()

    def reading(self, done: int, total: int) -> None:
        self._show("Reading", done, total)

    def training(self, step: int, total: int) -> None:
        now = time.monotonic()
        began, first_step = self._first = self._first or (now, step)
        if step > first_step:
            seconds = (now - began) / (step - first_step) * (total - step)
            self._left = f"  {timedelta(seconds=round(seconds))} left" if step < total else ""
        self._show("Training", step, total)

    def validated(self, point: Point) -> None:
        line = f"epoch {point.epoch:6.2f}  step {point.step:>7,}  loss {point.train_loss:.4f}"
        if point.val_accuracy is not None:
            line += f"  validation {point.val_accuracy:7.2%}"
        self.tell(line + self._left)

    def close(self) -> None:
        if self._tasks and not self._bars.disable:
            self._bars.stop()

    def _show(self, title: str, done: int, total: int) -> None:
        if title not in self._tasks:
            self._bars.start()
            self._tasks[title] = self._bars.add_task(title, total=total, completed=done)
        self._bars.update(self._tasks[title], completed=done, total=total, visible=done < total)
        if self._bars.disable and time.monotonic() - self._spoke_at > LOG_SECONDS:
            self.tell(f"{title} {done:,}/{total:,}{self._left}")


@contextmanager
def reporting(progress: bool | Observer) -> Iterator[Observer]:
    if isinstance(progress, Observer) or not progress:
        yield progress or Observer()
        return
    reporter = Reporter()
    try:
        yield reporter
    finally:
        reporter.close()
