"""Which way imports point, and what the simple commands load."""

import ast
import tomllib

import pytest

from tests.commands import ROOT, finish, start_python

TOP_DOWN = ["bangforbuck", "leaderboard", "zoo", "engine", "kernels"]


def sources(folder):
    return [
        path
        for path in (ROOT / folder).rglob("*.py")
        if path.resolve().is_relative_to(ROOT.resolve() / folder)
    ]


def imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", TOP_DOWN[1:])
def test_imports_point_down(folder):
    allowed = tuple(f"bangforbuck.{name}." for name in TOP_DOWN[TOP_DOWN.index(folder) :])
    ours = [
        (path, name)
        for path in sources(folder)
        for name in imports(path)
        if name.startswith("bangforbuck")
    ]
    assert ours
    assert [pair for pair in ours if not f"{pair[1]}.".startswith(allowed)] == []


def test_every_package_goes_into_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    found = {
        ".".join(("bangforbuck", *path.parent.relative_to(ROOT).parts[folder == "bangforbuck" :]))
        for folder in TOP_DOWN
        for path in sources(folder)
    }
    assert found == set(listed["tool"]["setuptools"]["packages"])


def run_without(modules, *arguments, **options):
    program = (
        f"import sys; sys.modules.update(dict.fromkeys({modules!r}))\n"
        "from bangforbuck.cli import main; sys.exit(main())"
    )
    return finish(start_python("-c", program, *arguments, **options))


@pytest.mark.parametrize("command", ["--help", "show", "show zoo/alexnet", "leaderboard"])
def test_simple_commands_load_nothing_heavy(command, tmp_path):
    outcome = run_without(["torch", "numpy", "triton", "PIL"], *command.split(), cwd=tmp_path)
    assert (outcome.status, outcome.err) == (0, "")


def test_training_needs_no_triton(tmp_path):
    outcome = run_without(["triton"], "train", "zoo/digits", "--steps", 2, "--json", cwd=tmp_path)
    assert outcome.json["backend"] == "torch"
