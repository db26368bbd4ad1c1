"""How long work tells its caller what is happening."""

from bangforbuck.engine.result import Point


class Observer:
    """Ignores everything. Override what you want to hear."""

    def tell(self, line: str) -> None:
        pass

    def reading(self, done: int, total: int) -> None:
        pass

    def training(self, step: int, total: int) -> None:
        pass

    def validated(self, point: Point) -> None:
        pass
