"""The methods of search, by name."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec

from bangforbuck.engine.errors import UserError
from bangforbuck.engine.spec import Recipe
from bangforbuck.engine.tuning import descent, pnp, sampling, space
from bangforbuck.engine.tuning.bench import Bench
from bangforbuck.engine.tuning.goal import Goal, Method


@dataclass(frozen=True)
class Searcher:
    search: Callable[[Bench], None]
    check_goal: Callable[[space.Problem, Goal], None] = space.check_goal
    val_share: float = Recipe().val
    extra: str | None = None  # the package that it needs

    def check_installed(self) -> None:
        if self.extra and find_spec(self.extra) is None:
            raise UserError(
                f"this method needs {self.extra}; run `pip install 'bangforbuck[{self.extra}]'`"
            )


METHODS: dict[Method, Searcher] = {
    "default": Searcher(descent.search),
    "pnp": Searcher(pnp.search, pnp.check_goal, pnp.VAL_SHARE),
    "random": Searcher(sampling.search_at_random),
    "tpe": Searcher(sampling.search_by_tpe, extra="optuna"),
}
