import csv
import io
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bangforbuck.engine.report.axes import linear_axis, log_axis
from bangforbuck.engine.report.frontier import Dot, frontier_plot, pareto
from bangforbuck.engine.report.text import as_csv, visible

shares = st.floats(0, 1)
counts = st.integers(1, 10**9)


@given(st.lists(shares, min_size=1, max_size=5), st.sampled_from([1e-7, 1, 1e30]))
def test_a_linear_axis_holds_its_values_under_a_few_distinct_ticks(values, scale):
    values = [value * scale for value in values]
    axis = linear_axis("", values)
    assert all(-1e-6 <= axis.share(value) <= 1 + 1e-6 for value in values)
    assert 2 <= len(set(axis.ticks.values())) == len(axis.ticks) <= 9


@given(st.lists(shares, min_size=1, max_size=5))
def test_percentages_stay_from_0_to_100(values):
    axis = linear_axis("", values, percent=True)
    assert 0 <= axis.low < axis.high <= 1 + 1e-9


@given(st.lists(counts, min_size=1, max_size=5))
def test_a_log_axis_holds_its_counts(values):
    axis = log_axis("", values)
    assert axis.ticks
    assert all(0 < axis.share(value) < 1 for value in values)


@given(st.lists(st.tuples(st.integers(1, 5), st.integers(0, 4)), max_size=12))
def test_the_frontier_is_what_nothing_dominates(pairs):
    dots = [Dot(str(at), size, right / 4) for at, (size, right) in enumerate(pairs)]

    def dominates(one, other):
        no_worse = one.parameters <= other.parameters and one.accuracy >= other.accuracy
        return no_worse and one.place != other.place

    expected = {dot for dot in dots if not any(dominates(other, dot) for other in dots)}
    assert set(pareto(dots)) == expected


@given(st.lists(st.builds(Dot, st.text(st.characters()), counts, shares), min_size=1, max_size=4))
def test_any_name_stays_text_and_every_dot_is_in_view(dots):
    plot = ElementTree.fromstring(frontier_plot(dots, width=500, height=300))
    marks = [circle for circle in plot.iter("circle") if len(circle)]
    assert {mark[0].text for mark in marks} == {visible(dot.tooltip) for dot in dots}
    assert all(0 < float(m.get("cx")) < 500 and 0 < float(m.get("cy")) < 300 for m in marks)


def test_parameters_are_on_a_log_scale_and_accuracy_rises_upward():
    dots = [Dot("a", 100, 0.5), Dot("b", 1_000, 0.6), Dot("c", 10_000, 0.9)]
    marks = [
        each for each in ElementTree.fromstring(frontier_plot(dots)).iter("circle") if len(each)
    ]
    x, y = ([float(mark.get(name)) for mark in marks] for name in ("cx", "cy"))
    assert x[1] - x[0] == pytest.approx(x[2] - x[1], abs=0.2)
    assert y[1] - y[2] == pytest.approx(3 * (y[0] - y[1]), abs=0.2)
    assert y[0] > y[2]


@pytest.mark.parametrize("formula", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\tx", "\uff1d1"])
def test_a_spreadsheet_is_given_no_formula(formula):
    table = as_csv("abc", [(formula, 'a,"b"\n=c', -1.5)])
    assert list(csv.reader(io.StringIO(table)))[1] == [f"'{formula}", 'a,"b"\n=c', "-1.5"]


def test_only_characters_that_cannot_show_are_spelled_out():
    assert visible("a\x1b[2J\n\u202e\udce9") == r"a\x1b[2J\n\u202e\udce9"
    assert visible("猫\u3000é\u200c") == "猫\u3000é\u200c"
