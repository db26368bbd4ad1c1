"""Workers in this process on a clock of their own, so that no test depends on the machine."""

import math
from concurrent.futures import Future

from bangforbuck.engine.result import Point
from bangforbuck.engine.tuning.space import cost_of
from bangforbuck.engine.tuning.timed import Checkpoint, Course
from bangforbuck.engine.tuning.trials import Validation
from bangforbuck.engine.tuning.worker import Finished, Saved


class Clock:
    def __init__(self):
        self.now = 0.0

    def __call__(self):
        return self.now


class Crew:
    def __init__(self, posts):
        self.posts, self.shared = posts, []

    def share(self, dataset):
        self.shared.append(dataset)
        return lambda: dataset

    def close(self):
        pass


class Post:
    """Answers every turn at once, with what `work` makes of the jobs."""

    def __init__(self, name, work, slots=1):
        self.name, self.work, self.slots, self.stops = name, work, slots, 0

    def turn(self, jobs):
        future = Future()
        try:
            future.set_result(self.work(jobs))
        except Exception as error:
            future.set_exception(error)
        return future

    def stop(self):
        self.stops += 1


def saturating(spec):
    """Bigger is better, up to 2,000 parameters."""
    return 0.97 - 0.1 * max(0, math.log(2000 / cost_of(spec).parameters))


class Pretender:
    """Trains nothing. Each trial takes its time, and scores what `accuracy` says of its spec."""

    def __init__(self, clock, lanes, accuracy=saturating, symmetries=(), speed=20):
        self.clock, self.lanes, self.accuracy = clock, lanes, accuracy
        self.symmetries, self.speed = symmetries, speed
        self.jobs = []

    def __call__(self, jobs):
        return [self.finish(job) for job in jobs]

    def finish(self, job):
        self.jobs.append(job)
        spec = job.model.spec
        steps = max(1, min(spec.train.steps, int(job.seconds * self.speed)))
        self.clock.now += steps / self.speed / self.lanes
        accuracy = self.accuracy(spec)
        found = Validation(
            accuracy=accuracy,
            score=accuracy,
            loss=1 - accuracy,
            worst_recall=accuracy,
            images=10_000,
            seconds=0.0,
            symmetries=self.symmetries if job.find_symmetries else (),
        )
        epoch = steps * spec.train.batch / len(job.data().splits["train"])
        point = Point(step=steps, epoch=epoch, rate=0.01, train_loss=1.0, train_accuracy=0.5)
        course = Course(steps, steps, steps / self.speed, 0.01, 0.0, [point])
        return Finished(job.number, course, job.model.weights, found)

    def save(self, job, seconds):
        self.clock.now += seconds / self.lanes
        return Saved(job.number, Checkpoint(Course(7, 100, seconds, 0.01), job.model.weights))
