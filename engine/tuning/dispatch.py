"""Handing a round's trials to the workers, on time, whatever happens to them."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from textwrap import shorten

from bangforbuck.engine.data.dataset import Dataset
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.observer import Observer
from bangforbuck.engine.tuning.choice import choose
from bangforbuck.engine.tuning.closing import closing_seconds
from bangforbuck.engine.tuning.crew import Crew, Post
from bangforbuck.engine.tuning.journal import Outlook
from bangforbuck.engine.tuning.log import best_line, trial_line
from bangforbuck.engine.tuning.trials import Status, Trial
from bangforbuck.engine.tuning.worker import Failed, Finished, Job, News, Saved
from bangforbuck.engine.tuning.workshop import Workshop

POLL_SECONDS = 0.2
SAVE_SECONDS = 5.0  # so that a killed search knows how much time it has used
MOST_LOSSES = 2  # of workers by one trial, and of starts by one worker
GRACE_SECONDS, GRACE_SHARE = 5.0, 0.05  # past the end, after which a trial is given up
PATIENCE_SECONDS = 120.0  # for any worker at all


class Stopped(Exception):
    """The user asked for it."""


@dataclass(eq=False)
class _Seat:
    post: Post
    turn: Future[list[News]] | None = None
    ready: bool = False  # it has answered since it was started
    missing: bool = False  # it died, and its successor has not answered yet
    false_starts: int = 0
    trials: dict[int, Trial] = field(default_factory=dict)


class Dispatcher:
    def __init__(
        self, workshop: Workshop, crew: Crew, observer: Observer, stop: threading.Event
    ) -> None:
        self._shop, self._crew, self._observer, self._stop = workshop, crew, observer, stop
        self._journal = workshop.journal
        self._seats = [_Seat(post, post.turn([])) for post in crew.posts]
        self._waiting: list[Trial] = []
        self._shared: dict[tuple[int, int], Callable[[], Dataset]] = {}
        self._staffed_at = workshop.elapsed
        self._told: set[str] = set()

    def outlook(self) -> Outlook:
        while not self._journal.rounds and not any(seat.ready for seat in self._seats):
            self._listen()
        lanes = sum(seat.post.slots for seat in self._seats if not seat.missing)
        return Outlook(round(self._left(), 2), max(1, lanes))

    def run(self, trials: list[Trial]) -> None:
        self._waiting = [trial for trial in trials if trial.status == "waiting"]
        # All before any trial starts, since workers wait for us between turns.
        for frame in {trial.order.spec.input for trial in self._waiting}:
            self._shop.material.normalisation(frame)
            if frame.size not in self._shared:
                self._shared[frame.size] = self._crew.share(
                    self._shop.material.for_trials(frame.size)
                )
        while any(trial.status == "waiting" for trial in trials):
            self._give_up_if_late()
            for seat in self._seats:
                if seat.turn is None and ((jobs := self._assign(seat)) or seat.trials):
                    seat.turn = seat.post.turn(jobs)
            self._listen()

    def _left(self) -> float:
        closing = closing_seconds(self._journal, self._shop.material.survey)
        return self._journal.request.seconds - self._shop.elapsed - closing

    def _assign(self, seat: _Seat) -> list[Job]:
        ready = [each for each in self._seats if each.ready]
        lanes, jobs = sum(each.post.slots for each in ready), []
        # Spread a small round over the GPUs, instead of filling the first.
        busy = len(self._waiting) + sum(len(each.trials) for each in ready)
        while self._waiting and len(seat.trials) < min(seat.post.slots, busy / len(ready)):
            waves = math.ceil(len(self._waiting) / lanes)
            trial = self._waiting.pop(0)
            order, size = trial.order, trial.order.spec.input.size
            model, checkpoint = self._shop.first_model(trial), self._shop.checkpoint(trial)
            seconds = order.seconds - (checkpoint.course.seconds if checkpoint else 0)
            allowed = self._left() / waves
            if allowed < seconds and len(self._journal.rounds) == 1:
                allowed = seconds
                self._tell_once("Starting up used most of --time, so the search runs over it")
            jobs.append(
                Job(
                    trial.number,
                    model,
                    self._shared[size],
                    self._shop.seed_of(trial),
                    min(seconds, allowed),
                    checkpoint,
                    order.find_rate,
                    order.find_symmetries,
                    max(0, allowed - seconds),
                )
            )
            seat.trials[trial.number], trial.worker = trial, seat.post.name
        return jobs

    def _listen(self) -> None:
        turns = [seat.turn for seat in self._seats if seat.turn]
        wait(turns, POLL_SECONDS, FIRST_COMPLETED)
        if self._stop.is_set():
            raise Stopped
        for seat in list(self._seats):
            if seat.turn and seat.turn.done():
                turn, seat.turn = seat.turn, None
                if error := turn.exception():
                    self._replace(seat, error)
                else:
                    self._hear(seat, turn.result())
        elapsed, total = self._shop.elapsed, self._journal.request.seconds
        self._observer.training(int(min(elapsed, total)), math.ceil(total))
        if elapsed - self._journal.seconds > SAVE_SECONDS:
            self._shop.save()
        if any(seat.ready for seat in self._seats):
            self._staffed_at = elapsed
        elif elapsed - self._staffed_at > PATIENCE_SECONDS:
            raise UserError(
                f"no worker has answered for {PATIENCE_SECONDS:.0f} seconds; free some, "
                f"then run `engine resume {self._shop.folder}`"
            )

    def _hear(self, seat: _Seat, all_news: list[News]) -> None:
        seat.ready, seat.missing, seat.false_starts = True, False, 0
        for news in all_news:
            if isinstance(news, Saved):
                self._shop.keep_checkpoint(seat.trials[news.number], news.checkpoint)
            elif isinstance(news, Finished):
                trial, course = seat.trials.pop(news.number), news.course
                self._shop.keep_weights(trial, news.weights)
                trial.validation, trial.history = news.validation, tuple(course.history)
                trial.steps, trial.seconds = course.step, round(course.seconds, 2)
                trial.rate, trial.min_rate = course.rate, course.min_rate
                self._end(trial, "done")
            elif isinstance(news, Failed):
                self._end(seat.trials.pop(news.number), news.status, news.cause)
            else:
                self._tell_once(news)
        crashed = any(isinstance(news, Failed) and news.status == "crashed" for news in all_news)
        if crashed and not seat.trials:  # it may have spoiled the whole process
            self._restart(seat)

    def _tell_once(self, line: str) -> None:
        if line not in self._told:
            self._told.add(line)
            self._observer.tell(line)

    def _replace(self, seat: _Seat, error: BaseException) -> None:
        cause = getattr(error, "cause", None) or error  # Ray wraps what a worker raises
        if isinstance(cause, UserError):
            raise UserError(*cause.args)
        reason = f"{type(cause).__name__}: {shorten(str(cause), 200)}"
        seat.missing, seat.false_starts = True, seat.false_starts + (not seat.ready)
        for trial in seat.trials.values():
            trial.losses += 1
            if trial.losses < MOST_LOSSES:
                self._observer.tell(f"Lost worker {seat.post.name}; trial {trial.number} goes on")
                self._waiting.insert(0, trial)
            else:
                self._end(trial, "lost", f"its worker died twice, perhaps out of memory ({reason})")
        if seat.false_starts < MOST_LOSSES:
            self._restart(seat)
            return
        seat.post.stop()
        self._seats.remove(seat)
        if not self._seats:
            raise UserError(
                f"no worker could start ({reason}); each needs this version of bangforbuck"
            )

    def _restart(self, seat: _Seat) -> None:
        seat.post.stop()
        seat.ready, seat.trials, seat.turn = False, {}, seat.post.turn([])

    def _give_up_if_late(self) -> None:
        """A search never ends empty-handed for lack of time, so the first model is waited for."""
        left, request = self._left(), self._journal.request
        if left > 0 or not choose(self._journal.trials, request.goal):
            return
        while self._waiting:
            self._end(self._waiting.pop(0), "out of time")
        if -left > max(GRACE_SECONDS, GRACE_SHARE * request.seconds):
            for seat in self._seats:
                if seat.trials:
                    for trial in seat.trials.values():
                        self._end(trial, "out of time", "its worker did not answer")
                    self._restart(seat)

    def _end(self, trial: Trial, status: Status, cause: str = "") -> None:
        trial.status, trial.cause, trial.ended = status, cause, round(self._shop.elapsed, 2)
        self._shop.save()
        self._observer.tell(trial_line(trial))
        if best := self._shop.show_best():
            self._observer.tell(best_line(best))
