"""Running `engine` as a user would."""

import contextlib
import io
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from bangforbuck.cli import main

ROOT = Path(__file__).parents[1]


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def error(self):
        """The one line that a refusal ends with."""
        assert self.status != 0, self.out
        assert "Traceback" not in self.err
        line = self.err.splitlines()[-1]
        assert line.startswith("error: ")
        return line


def engine(*arguments):
    """In this process, which saves importing torch again."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([str(argument) for argument in arguments])
    return Outcome(status, out.getvalue(), err.getvalue())


def start_python(*arguments, env=None, **options):
    """A process that imports this checkout, without Triton's interpreter unless `env` asks."""
    inherited = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        env=inherited | {"PYTHONPATH": path} | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def finish(process, timeout=600):
    try:
        out, err = process.communicate(timeout=timeout)
    finally:
        process.kill()
    return Outcome(process.returncode, out, err)


def start_engine(*arguments, **options):
    return start_python("-m", "bangforbuck.cli", *arguments, **options)


def engine_process(*arguments, **options):
    return finish(start_engine(*arguments, **options))
