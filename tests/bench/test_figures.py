"""The published tables, and the programs that measure them."""

import json
import sys

import pytest

from benchmarks import commands, speed, tuning
from tests.commands import ROOT


def test_the_page_shows_the_saved_rows():
    page = speed.PAGE.read_text(encoding="utf-8")
    assert speed.figures() in page
    rows = speed.saved(speed.BENCH_ROWS, speed.Row)
    assert rows
    assert not any(row.failures for row in rows)


@pytest.mark.skipif(sys.platform == "win32", reason="it reads the peak memory from wait4")
def test_a_command_is_timed_both_ways_and_a_failure_is_kept(monkeypatch):
    monkeypatch.setattr(commands, "QUICK_SAMPLES", 1)
    monkeypatch.setattr(
        commands, "COMMANDS", [*commands.COMMANDS, commands.Command("bad", "show x")]
    )
    shown, failed = commands.measure(["show", "bad"], None, "cpu")
    assert shown.command.seconds > 0 and shown.api.seconds > 0
    assert shown.command.megabytes > 1
    assert failed.command is None
    assert "no model folder x" in failed.failure


def test_the_tuning_page_shows_the_saved_rows():
    rows = [json.loads(line) for line in tuning.ROWS.read_text(encoding="utf-8").splitlines()]
    assert tuning.table(rows) in (ROOT / "docs/tuning.md").read_text(encoding="utf-8")
