"""Ranking models by accuracy per parameter. Calling the package calls `board.leaderboard`."""

import sys
from types import ModuleType


class _CallablePackage(ModuleType):
    """Importing a subpackage binds its name in the parent, so no function there could keep it."""

    @property
    def __call__(self) -> object:
        from bangforbuck.leaderboard.board import leaderboard

        return leaderboard


sys.modules[__name__].__class__ = _CallablePackage
