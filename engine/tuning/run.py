"""A search on disk. Starting one writes its journal; from there on it is a resumed search."""

from collections.abc import Mapping
from contextlib import closing, suppress
from pathlib import Path
from shlex import quote

from msgspec import structs

from bangforbuck.engine.backends import on_backend
from bangforbuck.engine.data.summary import brief
from bangforbuck.engine.errors import UserError
from bangforbuck.engine.folder import locked, new_folder, refuse_occupied
from bangforbuck.engine.observer import Observer
from bangforbuck.engine.options import Data
from bangforbuck.engine.training.preparation import location_of
from bangforbuck.engine.training.stopping import stop_requests
from bangforbuck.engine.tuning.bench import Bench, TimeIsUp
from bangforbuck.engine.tuning.choice import choose
from bangforbuck.engine.tuning.closing import close
from bangforbuck.engine.tuning.crew import Crew, LocalCrew
from bangforbuck.engine.tuning.dispatch import Dispatcher, Stopped
from bangforbuck.engine.tuning.goal import Request
from bangforbuck.engine.tuning.journal import JOURNAL, Journal, read_journal
from bangforbuck.engine.tuning.log import TRIALS
from bangforbuck.engine.tuning.material import Material
from bangforbuck.engine.tuning.methods import METHODS
from bangforbuck.engine.tuning.workshop import Workshop


def start(
    data: Data, out: Path | None, request: Request, command: str, observer: Observer, started: float
) -> Path:
    """`started` is when the time allowed began."""
    if out and (out / JOURNAL).exists() and not read_journal(out).finished:
        raise UserError(f"{out} holds a search; choose a new --out, or `engine resume {out}`")
    if out:
        refuse_occupied(out)
    method = METHODS[request.method]
    method.check_installed()
    with closing(hire(request)) as crew:
        material = Material(data, method.val_share, observer)
        method.check_goal(material.problem, request.goal)
        for line in brief(material.survey):
            observer.tell(line)
        journal = Journal(
            request=request,
            command=command,
            data=location_of(data),
            fingerprint=material.fingerprint,
        )
        with new_folder(out, f"tuned_{Path(material.survey.name).name}") as folder:
            _run_to_end(Workshop(folder, journal, material, started), crew, observer)
    return folder


def resume(
    folder: Path, data: Data | None, hardware: Mapping[str, str], observer: Observer, started: float
) -> None:
    """`hardware` holds only the choices that are to differ from the search's own."""
    if read_journal(folder).finished:
        observer.tell(f"{folder} had already finished.")
        return
    with locked(folder):
        journal = read_journal(folder)
        if data is None and not journal.data:
            raise UserError(f"{folder} was searching on arrays; give them to `resume` again")
        data = journal.data if data is None else data
        request = journal.request = structs.replace(
            journal.request, hardware=structs.replace(journal.request.hardware, **hardware)
        )
        METHODS[request.method].check_installed()
        with closing(_hire_again(request, observer)) as crew:
            material = Material(data, METHODS[request.method].val_share, observer)
            if material.fingerprint != journal.fingerprint:
                raise UserError(
                    f"the images, labels or splits in {material.survey.name} are not those that "
                    "the search began with; give the original --data, or start a new search"
                )
            journal.data = location_of(data)
            _run_to_end(Workshop(folder, journal, material, started), crew, observer)


def hire(request: Request) -> Crew:
    """The workers start at once, so that they import torch while the data is read."""
    crew: Crew
    if request.ray is None:
        crew = LocalCrew(request.hardware, request.workers)
    else:
        from bangforbuck.engine.tuning.cluster import RayCrew

        crew = RayCrew(request.ray, request.hardware, request.workers)
    for post in crew.posts:
        post.turn([])
    return crew


def _hire_again(request: Request, observer: Observer) -> Crew:
    try:
        return hire(request)
    except UserError as error:
        if request.ray is None:
            raise
        observer.tell(f"Going on without the cluster: {error}")
        return hire(structs.replace(request, ray=None, workers=None))


def _run_to_end(shop: Workshop, crew: Crew, observer: Observer) -> None:
    journal, request = shop.journal, shop.journal.request
    lanes = sum(post.slots for post in crew.posts)
    observer.tell(
        f"Searching for up to {max(0, request.seconds - shop.elapsed):,.0f} more seconds, "
        f"{lanes} trial{'s' * (lanes > 1)} at a time, in {shop.folder}"
    )
    try:
        with stop_requests() as stop, suppress(TimeIsUp):
            shop.show_best()
            bench = Bench(journal, shop.material.problem, Dispatcher(shop, crew, observer, stop))
            METHODS[request.method].search(bench)
    except Stopped:
        shop.save()
        held = "The best model so far is saved" if choose(journal.trials, request.goal) else "Saved"
        observer.tell(f"{held}. To go on: engine resume {quote(str(shop.folder))}")
        raise KeyboardInterrupt from None
    crew.close()
    if not choose(journal.trials, request.goal):
        failed = next(trial for trial in reversed(journal.trials) if not trial.validation)
        raise UserError(
            f"no trial gave a model (trial {failed.number}: {failed.status}, {failed.cause}); "
            f"see {shop.folder / TRIALS}, and try `engine doctor` or --device cpu"
        )
    # A cluster's GPUs may be the only ones.
    hardware = structs.replace(request.hardware, backend="auto", device="auto")
    here = hardware if request.ray else request.hardware
    on_backend(here, lambda backend: close(shop, backend), observer.tell)
