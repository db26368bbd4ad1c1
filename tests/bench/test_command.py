"""`engine bench`. No test here depends on how fast anything is."""

import importlib.util
from dataclasses import replace

import pytest
import torch

from bangforbuck.engine.bench import inference, judge, suite, training
from bangforbuck.engine.bench.plan import Case
from bangforbuck.engine.bench.rows import PLAIN, read_rows
from tests.bench.test_peers import SLIDING
from tests.commands import engine
from tests.specs import CPU, write_spec

QUICKLY = ["--seconds", 0.01, "--device", "cpu"]
ONE_LAYER = """\
classes = 3
layers = [{ type = "dense", units = "classes" }]
input = { height = 2, width = 2 }
train = { batch = 2 }
"""
interpreted = pytest.mark.skipif(
    torch.cuda.is_available() or not importlib.util.find_spec("triton"), reason="no interpreter"
)


@pytest.fixture
def model(tmp_path):
    return write_spec(tmp_path / "tiny", SLIDING % "")


def complete(outcome):
    assert outcome.json
    for row in outcome.json:
        assert row["failures"] == {}
        assert row["speedup"] == pytest.approx(row["peer_ms"] / row["engine_ms"], abs=1e-3)
    return [row["case"] for row in outcome.json]


def test_it_times_the_step_and_inference(model, tmp_path, monkeypatch):
    monkeypatch.setattr(inference, "BATCHES", (1, 24))
    out = tmp_path / "rows.jsonl"
    outcome = engine("bench", model, *QUICKLY, "--json", "--out", out, "--set", "train.batch=4")
    assert complete(outcome) == [
        "training step, batch 4",
        "inference, batch 1, 9 crops",
        "inference, batch 24, 9 crops",
        "inference, batch 24, 9 crops, peer in 9 passes",
    ]
    for row, saved in zip(outcome.json, read_rows(out), strict=True):
        assert (row["model"], row["device"]) == ("tiny", "cpu")
        assert saved.peer_ms == row["peer_ms"] <= row["eager_ms"] == saved.timings[PLAIN].ms
    before = out.read_bytes()
    assert "exists already" in engine("bench", model, "--out", out).error
    assert out.read_bytes() == before


def test_whole_jobs_and_candidates(model):
    cases = ["--case", "recipe", "--case", "candidates", "--steps", 3, "--clock", "cpu"]
    assert complete(engine("bench", model, *QUICKLY, *cases, "--json")) == [
        "whole recipe, 3 steps",
        "training step, batch 8",
        "8 candidates, 3 steps each",
    ]


@pytest.mark.full
def test_whole_processes(model):
    pytest.importorskip("torchvision")
    cases = ["--case", "folder", "--case", "startup", "--steps", 3]
    assert len(complete(engine("bench", model, *QUICKLY, *cases, "--json"))) == 3


@pytest.mark.full
def test_the_compiled_peer(model):
    outcome = engine("bench", model, *QUICKLY, "--compile", "default", "--json")
    assert complete(outcome)
    assert all("torch.compile, channels-last" in " ".join(row["timings"]) for row in outcome.json)


@interpreted
@pytest.mark.parametrize("checked", [False, pytest.param(True, marks=pytest.mark.full)])
def test_each_kernel_and_tile(checked, tmp_path, monkeypatch):
    backend = replace(CPU, name="triton", verdicts=tmp_path if checked else None)
    monkeypatch.setattr(judge, "choose_backend", lambda _: backend)
    model, cases = write_spec(tmp_path, ONE_LAYER), ["--case", "kernels", "--case", "tiles"]
    rows = engine("bench", model, *QUICKLY, *cases, "--backend", "triton", "--json").json
    assert not any(row["failures"] for row in rows)
    kernels = {row["case"]: row for row in rows if row["case"].startswith("kernel")}
    assert all(row["limit_ms"] > 0 for row in kernels.values())
    assert kernels["kernel: conv, backward"]["peer"] == "cuDNN and ATen"
    assert list(kernels)[-1] == "kernel: optimizer"
    (forward,) = [row for row in rows if "forward_tile" in row["case"]]
    assert len(forward["timings"]) == 4


def test_a_failing_case_or_peer_leaves_the_rest(model, monkeypatch):
    def broken(*_):
        raise RuntimeError("out of luck\nand more")
        yield

    monkeypatch.setitem(suite.RUNNERS, Case.RECIPE, broken)
    monkeypatch.setattr(training, "PeerTrainer", None)
    outcome = engine("bench", model, *QUICKLY, "--case", "recipe", "--case", "step")
    assert outcome.status == 1
    assert "  engine failed: RuntimeError: out of luck\n" in outcome.err
    assert "  plain eager failed: TypeError" in outcome.err
    recipe, step = outcome.out.splitlines()[2:4]
    assert recipe.split() == ["tiny", "recipe", "failed"]
    assert "±" in step


def test_a_peer_that_computes_something_else_is_not_timed(model, monkeypatch):
    monkeypatch.setattr(inference, "BATCHES", (1,))
    monkeypatch.setattr(inference.PeerPredictor, "_probabilities", lambda *_: torch.zeros(1, 3))
    row = engine("bench", model, *QUICKLY, "--case", "inference", "--json").json[0]
    assert row["peer"] is None
    assert "differ from the engine's" in row["failures"][PLAIN]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["zoo/blog"], "no model folder"),
        (["--seconds", "nan"], "--seconds cannot be"),
        (["--steps", 0], "--steps cannot be"),
        (["--data", "."], "--case folder"),
        (["--case", "folder", "--data", "absent"], "no folder absent"),
        (["--case", "kernels", "--backend", "torch"], "Triton backend"),
        (["--set", "train.batch=0"], "batch"),
        (["--device", "cuda:99"], "no device"),
    ],
)
def test_mistakes_are_named_before_a_file_is_made(arguments, cause, tmp_path):
    assert cause in engine("bench", *arguments, "--out", tmp_path / "rows").error
    assert not (tmp_path / "rows").exists()


@pytest.mark.gpu
def test_every_peer_runs_on_a_card(model):
    cases = [word for case in ("step", "inference", "recipe") for word in ("--case", case)]
    options = ["--seconds", 0.01, "--steps", 20, "--compile", "off", "--json"]
    assert len(complete(engine("bench", model, *cases, *options))) == 5
