"""scripts/gpu_check.py, as far as it goes without a card."""

import sys

import pytest

from scripts import gpu_check
from tests.commands import ROOT, finish, start_python

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the script is for Linux")
SCRIPT = ROOT / "scripts/gpu_check.py"


@pytest.fixture
def check(tmp_path):
    return gpu_check.Check(tmp_path, tmp_path, seconds=60)


def test_only_missing_packages_are_installed(tmp_path):
    for name in ("pillow_heif-1.0-cp312-x.whl", "Jinja2-3-py3-x.whl", "not_here-2-py3-x.whl"):
        (tmp_path / name).touch()
    assert [wheel.name for wheel in gpu_check.missing_wheels(tmp_path)] == ["not_here-2-py3-x.whl"]


def test_a_stage_that_hangs_is_ended_and_the_next_one_runs(check, monkeypatch):
    write = "import sys, time; open(sys.argv[2], 'w').write('{}\\n'); time.sleep({})"
    programs = {"hangs": write.format("first", 600), "ends": write.format("second", 0)}
    monkeypatch.setattr(gpu_check, "bench_command", lambda stage, _: ["-c", programs[stage.case]])
    started = check.start

    def start(arguments, log):
        process = started(arguments, log)
        while (
            not (check.out / "running.jsonl").exists()
            or not (check.out / "running.jsonl").stat().st_size
        ):
            assert check.left > 0
        return process

    def impatient(name, process, seconds):
        return gpu_check.Check.finish(check, name, process, 0 if "hangs" in name else seconds)

    monkeypatch.setattr(check, "start", start)
    monkeypatch.setattr(check, "finish", impatient)
    gpu_check.run_benchmark(check, [gpu_check.Stage("m", case) for case in programs], False)
    assert (check.out / "rows.jsonl").read_text() == "first\nsecond\n"
    summary = (check.out / "summary.txt").read_text()
    assert "hangs:m: OUT OF TIME" in summary
    assert "ends:m: ok" in summary
    assert (check.all_well, check.running) == (False, [])


def test_stages_past_the_limit_are_listed(check):
    check.seconds = 1
    gpu_check.run_benchmark(check, gpu_check.STAGES[:1], False)
    assert "NOT RUN; use --only step:blog_cifar" in (check.out / "summary.txt").read_text()


def test_earlier_results_are_kept(tmp_path):
    (tmp_path / "rows.jsonl").write_text("earlier")
    outcome = finish(start_python(SCRIPT, "--out", tmp_path))
    assert (outcome.status, len(list(tmp_path.iterdir()))) == (2, 1)
    assert "is not empty" in outcome.err


@pytest.mark.full
def test_without_a_gpu_it_stops_and_says_why(tmp_path):
    outcome = finish(start_python(SCRIPT, "--out", tmp_path, env={"CUDA_VISIBLE_DEVICES": ""}))
    assert outcome.status == 1
    assert "torch sees no GPU" in outcome.out
    assert "Remedy" in outcome.out


def test_tests_that_are_marked_through_a_fixture_are_run_too():
    assert {"test_layers.py", "test_on_gpu.py"} <= {p.name for p in gpu_check.gpu_test_files()}
