"""Compiling exported C on this machine, to run it and to weigh it."""

import os
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bangforbuck.engine.data.dataset import Pixels
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.export.c_source import CSource, render
from bangforbuck.engine.metrics import Probabilities


@dataclass(frozen=True)
class HostRun:
    probabilities: Probabilities
    flash_bytes: int | None  # code and constants, if `size` is there to tell


def compiler() -> list[str] | None:
    command = shlex.split(os.environ.get("CC") or "cc")
    return command if shutil.which(command[0]) else None


def run_on_host(cc: list[str], c: CSource, pixels: Pixels) -> HostRun:
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)

        def run(*command: str | Path) -> str:
            done = subprocess.run(command, cwd=folder, capture_output=True, errors="replace")
            if done.returncode:
                cause = next(iter(done.stderr.splitlines()), f"status {done.returncode}")
                raise UserError(
                    f"{Path(command[0]).name} failed on the exported C ({cause}); "
                    "set CC to a C99 compiler for this machine"
                )
            return done.stdout

        host = render("host.c.j2", name=c.name, header=c.header_name)
        for name, text in {c.header_name: c.header, "model.c": c.source, "main.c": host}.items():
            (folder / name).write_text(text, encoding="utf-8")
        pixels.tofile(folder / "pixels")
        run(*cc, "-std=c99", "-O2", "-c", "model.c")
        run(*cc, "-std=c99", "main.c", "model.o", "-lm", "-o", "host")
        run(folder / "host")
        probabilities = np.fromfile(folder / "probabilities", np.float32).reshape(len(pixels), -1)
        # The first column is all that is read-only, in GNU's layout and in Apple's.
        sizes = run("size", "model.o").splitlines()[1].split() if shutil.which("size") else None
    return HostRun(probabilities, int(sizes[0]) if sizes else None)
