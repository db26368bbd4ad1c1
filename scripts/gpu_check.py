"""Run the GPU tests and then the benchmark, from a bare checkout, within eight minutes.

    python scripts/gpu_check.py --fetch    # beforehand, if the GPU machine has no network
    python scripts/gpu_check.py

It needs torch, Triton, numpy, scipy and scikit-learn. Other packages that are missing
come from .wheels/, into a temporary folder. Results are written as they come.
"""

import argparse
import os
import re
import shlex
import signal
import subprocess
import sys
import time
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parents[1]
WHEELS = ROOT / ".wheels"
TOO_LARGE_TO_CARRY = {"numpy", "scikit_learn", "scipy", "torch"}
TEST_TOOLS = ["hypothesis", "pytest", "pytest-xdist"]
PLATFORMS = [f"manylinux_2_{minor}_x86_64" for minor in (28, 27, 26, 24, 17)]
PLATFORMS += ["manylinux2014_x86_64"]
TESTS_SHARE = 0.35  # of the time
STAGE_SHARE = 0.25  # the most for one stage, so that a hung one does not take the rest with it
LEAST_SECONDS = 15  # worth starting a stage in
CORES_TO_COMPILE_AHEAD = 8
ENGINE = ["-m", "bangforbuck.cli"]


@dataclass(frozen=True)
class Stage:
    model: str
    case: str
    compiles_ahead: bool = True
    on_cpu: bool = True

    @property
    def name(self) -> str:
        return f"{self.case}:{self.model}"


# The most telling first. Each is a process, because one CUDA error spoils all that follows it.
STAGES = [
    Stage("blog_cifar", "step"),
    Stage("blog_cifar", "kernels", compiles_ahead=False, on_cpu=False),
    Stage("asl_linguist", "step"),
    Stage("blog_cifar", "candidates"),
    Stage("blog_cifar", "inference"),
    Stage("blog_cifar", "recipe", compiles_ahead=False),
    Stage("pnp_cifar", "step"),
    Stage("alexnet", "step"),
    Stage("blog_cifar", "tiles", on_cpu=False),
    Stage("blog_cifar", "startup", compiles_ahead=False),
    Stage("blog_cifar", "folder", compiles_ahead=False),
]
BRIEFLY = ["--seconds", "0.01", "--steps", "2"]


def distribution_name(text: str) -> str:
    """Of a requirement, in the form that a wheel's file name has it."""
    return re.sub(r"[-.]", "_", re.split(r"[^\w.-]", text)[0]).lower()


def fetch(python_version: str) -> None:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    wanted = [r for r in project["dependencies"] if distribution_name(r) not in TOO_LARGE_TO_CARRY]
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:"]
    command += ["--python-version", python_version, *(f"--platform={p}" for p in PLATFORMS)]
    with TemporaryDirectory() as fresh:
        if subprocess.run([*command, "--dest", fresh, *wanted, *TEST_TOOLS]).returncode:
            sys.exit("error: pip could not fetch the wheels; its reason is above")
        WHEELS.mkdir(exist_ok=True)
        for wheel in Path(fresh).iterdir():
            for older in WHEELS.glob(f"{wheel.name.partition('-')[0]}-*.whl"):
                older.unlink()  # two versions of one package would stop the install
            (WHEELS / wheel.name).write_bytes(wheel.read_bytes())
    size = sum(wheel.stat().st_size for wheel in WHEELS.iterdir())
    print(f"{WHEELS} holds {size / 2**20:.0f} MiB; copy it along with the checkout.")


def missing_wheels(folder: Path) -> list[Path]:
    present = {distribution_name(each.name or "") for each in metadata.distributions()}
    wheels = sorted(folder.glob("*.whl"))
    return [w for w in wheels if distribution_name(w.name.partition("-")[0]) not in present]


@dataclass
class Check:
    out: Path
    scratch: Path
    seconds: float
    began: float = field(default_factory=time.monotonic)
    running: list[subprocess.Popen[bytes]] = field(default_factory=list)
    all_well: bool = True

    @property
    def left(self) -> float:
        return self.began + self.seconds - time.monotonic()

    def start(self, arguments: Sequence[object], log: Path) -> subprocess.Popen[bytes]:
        path = [str(ROOT), str(self.scratch / "site"), os.environ.get("PYTHONPATH", "")]
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(filter(None, path)),
            "PYTHONUNBUFFERED": "1",
            "BANGFORBUCK_CACHE": str(self.scratch / "cache"),
            "TORCHINDUCTOR_CACHE_DIR": str(self.scratch / "inductor"),
        }
        environment.setdefault("TRITON_CACHE_DIR", str(self.scratch / "triton"))
        command = [sys.executable, *map(str, arguments)]
        with log.open("ab", buffering=0) as file:
            file.write(f"\n$ python {shlex.join(command[1:])}\n".encode())
            process = subprocess.Popen(
                command, cwd=ROOT, env=environment, stdout=file, stderr=file, start_new_session=True
            )
        self.running.append(process)
        return process

    def finish(self, name: str, process: subprocess.Popen[bytes], seconds: float) -> bool:
        try:
            status = process.wait(max(0, min(seconds, self.left)))
            outcome = f"FAILED with status {status}" if status else "ok"
        except subprocess.TimeoutExpired:
            outcome = "OUT OF TIME"
        self.stop(process)
        self.report(name, outcome)
        return outcome == "ok"

    def stop(self, process: subprocess.Popen[bytes]) -> None:
        """With its workers."""
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        self.running.remove(process)

    def report(self, name: str, outcome: str) -> None:
        self.all_well &= outcome == "ok"
        line = f"{time.monotonic() - self.began:4.0f} s  {name}: {outcome}"
        print(line, flush=True)
        with (self.out / "summary.txt").open("a", encoding="utf-8") as file:
            print(line, file=file)


def prepare(check: Check, rehearsal: bool) -> bool:
    log = check.out / "doctor.txt"
    if wheels := missing_wheels(WHEELS):
        install = ["-m", "pip", "install", "--quiet", "--no-index", "--no-deps", "--no-compile"]
        install += ["--target", str(check.scratch / "site"), *map(str, wheels)]
        if not check.finish("install", check.start(install, log), check.left):
            return False
    probe = "import bangforbuck.engine.bench.suite, pytest, torch, typer\n"
    probe += "" if rehearsal else "if not torch.cuda.is_available(): exit('torch sees no GPU')"
    if check.finish("imports and GPU", check.start(["-c", probe], log), check.left):
        return True
    check.finish("doctor", check.start([*ENGINE, "doctor"], log), check.left)
    print("For a missing package, run this with --fetch where there is a network.")
    return False


def bench_command(stage: Stage, rehearsal: bool) -> list[str]:
    model = "digits" if rehearsal else stage.model
    return [*ENGINE, "bench", f"zoo/{model}", "--case", stage.case, *BRIEFLY * rehearsal]


def gpu_test_files() -> list[Path]:
    """Other files may import optional packages. Kernel tests get their mark from fixtures."""
    return [
        path.relative_to(ROOT)
        for path in sorted(ROOT.glob("tests/**/test_*.py"))
        if path.parent.name == "kernels" or b"mark.gpu" in path.read_bytes()
    ]


def run_tests(check: Check, stages: list[Stage], rehearsal: bool) -> None:
    """Nothing is timed yet, so spare cores compile for the benchmark meanwhile."""
    cores, until = os.cpu_count() or 1, time.monotonic() + TESTS_SHARE * check.seconds
    pytest = ["-m", "pytest", "-m", "gpu", "-v", "-p", "no:cacheprovider", "--tb=short"]
    pytest += ["--continue-on-collection-errors", *["-n", str(min(cores // 2, 8))] * (cores > 3)]
    tests = check.start([*pytest, *gpu_test_files()], check.out / "tests.txt")
    doctor = check.start([*ENGINE, "doctor"], check.out / "doctor.txt")
    ahead = [
        check.start([*bench_command(stage, rehearsal), *BRIEFLY], check.scratch / "ahead.txt")
        for stage in stages
        if stage.compiles_ahead and cores >= CORES_TO_COMPILE_AHEAD
    ]
    check.finish("doctor", doctor, until - time.monotonic())
    check.finish("tests", tests, until - time.monotonic())
    for process in ahead:
        with suppress(subprocess.TimeoutExpired):
            process.wait(max(0, until - time.monotonic()))
        check.stop(process)
    # Inductor timed these choices on a crowded card, which would be unfair to it.
    for choice in check.scratch.rglob("*.best_config"):
        choice.unlink()


def run_benchmark(check: Check, stages: list[Stage], rehearsal: bool) -> None:
    latest = check.out / "running.jsonl"
    for stage in stages:
        if check.left < LEAST_SECONDS:
            check.report(stage.name, f"NOT RUN; use --only {stage.name}")
            continue
        command = [*bench_command(stage, rehearsal), "--out", latest]
        allowed = check.seconds * max(STAGE_SHARE, 1 / len(stages))
        check.finish(stage.name, check.start(command, check.out / "bench.txt"), allowed)
        if latest.exists():
            with (check.out / "rows.jsonl").open("ab") as rows:
                rows.write(latest.read_bytes())
            latest.unlink()


def main() -> int:
    names = ["tests", *(stage.name for stage in STAGES)]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--fetch", nargs="?", const="3.12", metavar="PYTHON",
        help="only download wheels for this Python (3.12) on x86-64 Linux into .wheels/",
    )  # fmt: skip
    parser.add_argument("--out", type=Path, help="an empty or new folder (under gpu-results/)")
    parser.add_argument("--minutes", type=float, default=8, help="the limit for it all (8)")
    parser.add_argument("--only", nargs="+", choices=names, metavar="STAGE", help=", ".join(names))
    parser.add_argument("--rehearse", action="store_true", help="try it without a GPU, on digits")
    options = parser.parse_args()
    if options.fetch:
        fetch(options.fetch)
        return 0
    out = (options.out or ROOT / "gpu-results" / time.strftime("%Y%m%d-%H%M%S")).resolve()
    if out.exists() and (out.is_file() or any(out.iterdir())):
        parser.error(f"{out} is not empty; give --out a new folder")
    if not 0 < options.minutes < 1e4:
        parser.error(f"--minutes cannot be {options.minutes}; give a number above 0")
    out.mkdir(parents=True, exist_ok=True)
    wanted = options.only or names
    stages = [s for s in STAGES if s.name in wanted and (s.on_cpu or not options.rehearse)]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        check = Check(out, Path(scratch), options.minutes * 60 * 0.98)  # the rest is to tidy up
        try:
            if prepare(check, options.rehearse):
                if "tests" in wanted:
                    run_tests(check, stages, options.rehearse)
                run_benchmark(check, stages, options.rehearse)
        except KeyboardInterrupt:
            check.report("the check", "INTERRUPTED")
        finally:
            for process in list(check.running):
                check.stop(process)
    print_ends(out)
    return 0 if check.all_well else 1


def print_ends(out: Path) -> None:
    """The most important comes last, for whoever sees only the end of the output."""
    for name, lines in (("doctor", 12), ("tests", 15), ("bench", 400), ("summary", 40)):
        if (log := out / f"{name}.txt").exists():
            text = log.read_text(encoding="utf-8", errors="replace").strip().splitlines()
            print(f"\n{log}:", *text[-lines:], sep="\n")


if __name__ == "__main__":
    sys.exit(main())
