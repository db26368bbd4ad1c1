from types import SimpleNamespace

import numpy as np
import pytest

from bangforbuck.engine.tuning.choice import choose, frontier, kept
from bangforbuck.engine.tuning.goal import Cost, Goal
from bangforbuck.engine.tuning.judging import judge
from bangforbuck.engine.tuning.trials import Trial, Validation


def data_of(labels, pixels=None):
    rows = np.arange(len(labels))
    return SimpleNamespace(
        labels=np.array(labels), pixels=pixels, splits={"train": rows, "val": rows}
    )


def judged(probabilities, labels):
    return judge(lambda pixels, rows: np.float32(probabilities)[rows], data_of(labels))


def test_a_lucky_close_call_scores_below_a_sure_answer():
    sure = judged([[0.99, 0.01]] * 99 + [[0.45, 0.55]], [0] * 100)
    lucky = judged([[0.99, 0.01]] * 90 + [[0.51, 0.49]] * 10, [0] * 100)
    assert (lucky.accuracy, sure.accuracy) == (1, 0.99)
    assert lucky.score < sure.score


def test_a_model_that_knows_nothing_scores_as_a_guess():
    assert judged(np.full((50, 10), 0.1), np.arange(50) % 10).score == pytest.approx(0.1)


def test_imbalanced_data_is_judged_by_class():
    found = judged([[1, 0]] * 100, [0] * 90 + [1] * 10)
    assert (found.accuracy, found.worst_recall) == (0.5, 0)
    assert found.score == pytest.approx(0.5)


def symmetries_of(templates):
    """Of a model that matches each picture against one template for each class."""
    labels = np.arange(400) % len(templates)

    def predict(pixels, rows):
        pictures = pixels if rows is None else pixels[rows]
        nearness = np.exp(-abs(pictures[:, None] - templates).mean((2, 3, 4)) * 40)
        return np.float32((nearness + 1e-9) / (nearness + 1e-9).sum(1, keepdims=True))

    return judge(predict, data_of(labels, templates[labels]), find_symmetries=True).symmetries


def test_symmetries_are_those_that_the_classes_have():
    shapes = np.random.default_rng(0).random((40, 8, 8, 1))
    mirrored = (shapes + shapes[:, :, ::-1]) / 2
    flipped = (mirrored + mirrored[:, ::-1]) / 2
    assert symmetries_of(shapes) == ()
    assert symmetries_of(mirrored) == ("mirror",)
    assert symmetries_of(flipped + flipped.swapaxes(1, 2)) == ("mirror", "flip", "turn")
    mirrored[0], mirrored[1] = shapes[0], shapes[0, :, ::-1]  # b and d
    mirrored[:2] = 0.8 * mirrored[2] + 0.2 * mirrored[:2]
    assert symmetries_of(mirrored) == ()


def trials_of(*pairs, images=10_000):
    return [
        Trial(
            number=number,
            order=None,
            cost=Cost(size, size * 100, size * 10),
            validation=Validation(
                accuracy=score, score=score, loss=0, worst_recall=0, images=images, seconds=0
            ),
        )
        for number, (size, score) in enumerate(pairs, 1)
    ]


TRIALS = trials_of(
    (300, 0.8), (1000, 0.951), (2900, 0.96), (3000, 0.966), (5000, 0.9), (9000, 0.97)
)


def test_the_frontier_leaves_out_the_beaten_and_the_barely_smaller():
    assert [trial.cost.parameters for trial in frontier(TRIALS, Goal())] == [300, 1000, 3000, 9000]


@pytest.mark.parametrize(
    ("goal", "size"),
    [
        (Goal(), 3000),
        (Goal(max_params=9000), 9000),
        (Goal(max_params=2999), 2900),
        (Goal(max_macs=100_000), 1000),
        (Goal(max_ram=9_999), 300),
        (Goal(min_accuracy=0.94), 1000),
        (Goal(min_accuracy=0.95), 3000),  # 95.1% is within a standard error of the mark
        (Goal(min_accuracy=0.97), 9000),
        (Goal(min_accuracy=0.99), 9000),
        (Goal(min_accuracy=0.95, max_params=1000), 1000),
    ],
)
def test_the_choice_answers_the_goal(goal, size):
    assert choose(TRIALS, goal).cost.parameters == size
    assert all(goal.allows(trial.cost) for trial in kept(TRIALS, goal))


def test_nothing_is_chosen_past_a_limit():
    assert choose(TRIALS, Goal(max_params=299)) is None


@pytest.mark.parametrize(("images", "size"), [(200, 3_000), (20_000, 1_000)])
def test_under_a_limit_a_small_model_must_lead_by_more_than_luck(images, size):
    trials = trials_of((1_000, 0.994), (3_000, 0.992), images=images)
    assert choose(trials, Goal(max_params=3_000)).cost.parameters == size
