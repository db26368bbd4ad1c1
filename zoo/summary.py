"""What is known about a model folder without running it."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from bangforbuck.engine.counts import Counts, count
from bangforbuck.engine.folder import RESULT, SPEC, WEIGHTS
from bangforbuck.engine.graph import Graph
from bangforbuck.engine.result import Result, read_result
from bangforbuck.engine.spec import Spec
from bangforbuck.engine.spec_file import read_spec
from bangforbuck.zoo import find_model


@dataclass(frozen=True)
class Summary:
    name: str
    spec: Spec
    counts: Counts
    result: Result | None
    trained: bool
    command: str  # that trains it

    @property
    def reported(self) -> str:
        if not (figure := self.spec.source.reported):
            return ""
        line = f"{figure.accuracy:.2%} on {figure.dataset}"
        return f"{line} ({figure.note})" if figure.note else line

    @property
    def measured(self) -> str:
        if not (result := self.result):
            return "not measured"
        how = f"{result.test.total:,} test images, {result.parameters:,} parameters"
        return f"{result.test.accuracy:.2%} on {result.data.name} ({how})"


def summarise(model: str | Path) -> Summary:
    folder = find_model(model)
    spec = read_spec(folder / SPEC)
    return Summary(
        name=folder.resolve().name,
        spec=spec,
        counts=count(Graph(spec)),
        result=read_result(folder) if (folder / RESULT).exists() else None,
        trained=(folder / WEIGHTS).exists(),
        command=f"engine train {shlex.quote(str(model))}" + " --data DATA" * (not spec.train.data),
    )
