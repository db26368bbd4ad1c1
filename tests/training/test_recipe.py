"""Schedules, sampling and augmentation."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bangforbuck.arguments import seconds_in
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.spec import Recipe
from bangforbuck.engine.spec_file import read_spec
from bangforbuck.engine.training.preparation import fresh_model
from bangforbuck.engine.training.sampling import Sampler
from bangforbuck.engine.training.schedule import Schedule
from bangforbuck.engine.training.trainer import Trainer
from bangforbuck.zoo import entries
from tests.specs import CPU, SMALL, small_dataset, spec_of

BLOG = read_spec(entries()["blog_cifar"] / "model.toml")


@pytest.mark.parametrize(("steps", "spans"), [(95_625, [73_125, 11_250, 11_250]), (17, [13, 2, 2])])
def test_a_shorter_run_keeps_the_whole_schedule(steps, spans):
    rates = Schedule(BLOG.train, steps).rates(0, steps)
    np.testing.assert_allclose(rates, np.repeat([0.01, 0.001, 0.0001], spans))


def test_each_cycle_peaks_lower():
    rates = Schedule(Recipe(schedule="cyclic", rate=1, cycles=2, factor=0.5), 10).rates(0, 10)
    np.testing.assert_allclose(rates, [0.2, 0.6, 1, 0.6, 0.2, 0.1, 0.3, 0.5, 0.3, 0.1])


def test_a_plateau_lowers_the_rate_down_to_its_floor():
    recipe = Recipe(schedule="plateau", epochs=10, patience=2, rate=1, factor=0.2, min_rate=0.1)
    schedule, rates = Schedule(recipe, 100), []
    for epoch, loss in enumerate([3, 2, 2, 2, 1, 1, 1], 1):
        schedule.observe(epoch * 10, loss)
        rates.append(schedule.rates(epoch * 10, 1)[0])
    np.testing.assert_allclose(rates, [1, 1, 1, 0.2, 0.2, 0.2, 0.1])


def test_an_epoch_of_the_blog_shows_18_views_of_every_training_image():
    dataset = small_dataset((32, 32), counts=(4, 4))
    train = dataset.splits["train"]
    model = fresh_model(BLOG.with_recipe(batch=18 * len(train)), dataset, seed=0)
    feed = Trainer(model, dataset, CPU).feed
    feed.load(0, 1)
    x, labels, _ = feed.batch()
    scaled = (dataset.pixels - model.normalisation.mean) * model.normalisation.scale
    expected = [
        (scaled[row, top : top + 24, left : left + 24][:, ::way].tobytes(), dataset.labels[row])
        for row in train
        for top in (0, 4, 8)
        for left in (0, 4, 8)
        for way in (1, -1)
    ]
    shown = [(view.numpy().tobytes(), int(label)) for view, label in zip(x, labels, strict=True)]
    assert Counter(shown) == Counter(expected)


def test_only_training_images_are_sampled_and_rare_classes_as_often():
    dataset = small_dataset(counts=(100, 8))
    rows, _ = Sampler(spec_of(SMALL), dataset, seed=0).take(0, 1000)
    assert set(rows) <= set(dataset.splits["train"])
    assert dataset.labels[rows].mean() == pytest.approx(0.5, abs=0.02)


@given(st.integers(0, 99), st.integers(0, 99), st.integers(0, 99), st.sampled_from(["", " "]))
def test_times_add_up(hours, minutes, seconds, gap):
    typed = f"{hours}{gap}h{gap}{minutes}{gap}Min{gap}{seconds}s"
    assert seconds_in(typed) == hours * 3600 + minutes * 60 + seconds


@pytest.mark.parametrize("typed", ["5", "", "5ms", "1,5m", "-5m", "1:30"])
def test_an_unclear_time_is_refused(typed):
    with pytest.raises(UserError, match="like 90s"):
        seconds_in(typed)
