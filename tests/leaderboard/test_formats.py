import csv
import io
import os
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from bangforbuck.engine.report.text import visible
from bangforbuck.leaderboard.formats import markdown_table
from bangforbuck.leaderboard.tables import Cell, Table
from tests.commands import engine
from tests.leaderboard.results import write_run
from tests.report.pages import HOSTILE, assert_self_contained, in_browser, parse

FORMATS = ("table", "markdown", "csv", "json", "html")


def printed(form, *paths):
    outcome = engine("leaderboard", *paths, "--format", form)
    assert outcome.status == 0, outcome.err
    return outcome.out


def from_markdown(text):
    return parse(MarkdownIt().enable(["table", "strikethrough"]).render(text))


def test_every_format_shows_the_same_figures(runs):
    write_run(runs / "blog_net", 799, 149_066, macs=50_832_000)
    cells = [
        *("1", "runs/blog_net", "79.90%", "77.30–82.27%", "149,066", "0.536", "50,832,000"),
        *("596,264", "0.50 ms", "Pareto"),
    ]
    assert " ".join(cells) in " ".join(printed("table", runs).split())
    assert from_markdown(printed("markdown", runs)).rows() == [cells]
    assert parse(printed("html", runs)).rows() == [cells]
    (line,) = csv.DictReader(io.StringIO(printed("csv", runs)))
    (row,) = engine("leaderboard", runs, "--json").json
    assert [float(line[f"interval_{end}"]) for end in ("low", "high")] == row["interval"]
    for key in ("rank", "name", "dataset", "accuracy", "parameters", "bang_for_buck", "macs"):
        assert line[key] == str(row[key])


@pytest.mark.parametrize("form", FORMATS)
def test_the_zoo_and_an_empty_board_print(form, runs):
    assert "zoo/blog_cifar (reported)" in printed(form)
    write_run(runs / "poor")
    assert "poor" not in printed(form, runs, "--min-accuracy", 1)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
@pytest.mark.parametrize("form", FORMATS)
def test_no_name_drives_the_terminal(form, runs):
    write_run(runs / os.fsdecode(b"\x1b[2J\xe9\r"), data="\x1b]0;title\x07")
    out = printed(form, runs)
    assert "[2J" in out
    assert all(character.isprintable() or character == "\n" for character in out)


def test_no_name_is_a_formula(runs):
    write_run(runs.parent / "=1+1", data="@cats")
    (line,) = csv.DictReader(io.StringIO(printed("csv", "=1+1")))
    assert (line["name"], line["paths"], line["dataset"]) == ("'=1+1", "'=1+1", "'@cats")


@given(st.text("ab_*`|\\<>[]()!&;#~$-:/\n", min_size=1))
def test_markdown_keeps_any_name_as_text(name):
    page = from_markdown(
        markdown_table(Table(["a", "b"], [False, True], [[Cell(name), Cell("1")]]))
    )
    assert page.rows() == [[visible(name), "1"]]


def test_a_browser_sorts_each_table_by_value_and_runs_no_name(runs, tmp_path):
    for name, correct, parameters in [("n10", 900, 900), ("n9", 950, 10_000), ("n2", 800, 2_000)]:
        write_run(runs / name, correct, parameters, data=HOSTILE)
    write_run(runs / "guesser", 100, 10, data=HOSTILE)
    page = printed("html", runs)
    assert_self_contained(parse(page))
    script = """
        const table = document.querySelector("table");
        const click = heading => {
            [...table.querySelectorAll("button")].find(b => b.textContent === heading).click();
            const names = [...table.tBodies[0].rows].map(row => row.cells[1].textContent.slice(5));
            const sorted = [...table.querySelectorAll("[aria-sort]")];
            return [...sorted.map(cell => cell.textContent + " " + cell.ariaSort), names.join(" ")];
        };
        return {
            orders: ["Parameters", "Parameters", "Model", "Rank", "Rank"].map(click),
            title: document.title,
            heading: document.querySelector("h2").textContent,
            dots: document.querySelectorAll("svg circle > title").length,
        }"""
    assert in_browser(page, script, tmp_path) == {
        "orders": [
            ["Parameters ascending", "guesser n10 n2 n9"],
            ["Parameters descending", "n9 n2 n10 guesser"],
            ["Model ascending", "guesser n2 n9 n10"],
            ["Rank ascending", "n10 n2 n9 guesser"],
            ["Rank descending", "n9 n2 n10 guesser"],
        ],
        "title": "Leaderboard",
        "heading": HOSTILE,
        "dots": 3,
    }
