"""Running the cases that were asked for. One that fails gives a row that says so."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from bangforbuck.engine.backends import on_backend
from bangforbuck.engine.bench.candidates import candidates
from bangforbuck.engine.bench.inference import inference
from bangforbuck.engine.bench.judge import Judge
from bangforbuck.engine.bench.operations import kernels, tile_sweep
from bangforbuck.engine.bench.plan import Case, Plan
from bangforbuck.engine.bench.processes import folder_job, startup
from bangforbuck.engine.bench.rows import ENGINE, Row
from bangforbuck.engine.bench.timing import reason_for
from bangforbuck.engine.bench.training import recipe, step
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.folder import SPEC
from bangforbuck.engine.spec import Spec
from bangforbuck.engine.spec_file import read_spec, with_settings
from bangforbuck.kernels.backend import Backend

Runner = Callable[[Judge, str, Spec], Iterator[Row]]
RUNNERS: dict[Case, Runner] = {
    Case.STEP: step,
    Case.INFERENCE: inference,
    Case.RECIPE: recipe,
    Case.FOLDER: folder_job,
    Case.CANDIDATES: candidates,
    Case.KERNELS: kernels,
    Case.TILES: tile_sweep,
    Case.STARTUP: startup,
}


def benchmark(folders: Sequence[Path], plan: Plan) -> Iterator[Row]:
    """Mistakes in the request are raised at once; the rows are measured as they are taken."""
    specs = [
        (folder.resolve().name, with_settings(read_spec(folder / SPEC), plan.settings))
        for folder in folders
    ]
    judge = Judge(plan)
    if judge.backend.name != "triton" and {Case.KERNELS, Case.TILES} & set(plan.cases):
        raise UserError(
            "the kernels and tiles cases time the Triton backend, which is not in use; "
            "`engine doctor` says why"
        )
    return (row for case in plan.cases for each in specs for row in _rows(judge, case, *each))


def _rows(judge: Judge, case: Case, name: str, spec: Spec) -> Iterator[Row]:
    def take(rows: Iterator[Row], _: Backend) -> Row | None:
        try:
            return next(rows, None)
        except Exception as error:
            return judge.row(name, case.value, {}, {ENGINE: reason_for(error)})

    next_row = partial(take, RUNNERS[case](judge, name, spec))
    # Under the settings that `engine train` has.
    while row := on_backend(judge.hardware, next_row):
        yield row
