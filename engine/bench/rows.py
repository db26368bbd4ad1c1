"""The benchmark's results. Each row says how and where it was measured."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from bangforbuck.engine.errors import UserError
from bangforbuck.engine.result import Machine

ENGINE, PLAIN, COMPILED = "engine", "plain eager", "torch.compile"


class Timing(Struct, frozen=True):
    ms: float  # the median
    spread: float | None  # the interquartile range over the median; a lone sample has none
    samples: int


class Row(Struct, kw_only=True):
    case: str
    model: str
    device: str
    engine_ms: float | None
    peer: str | None  # the fastest of those that were tried
    peer_ms: float | None
    speedup: float | None
    eager_ms: float | None
    limit_ms: float | None = None  # at the device's measured peak arithmetic or memory rate
    timings: dict[str, Timing]
    failures: dict[str, str]
    clock: str
    date: str
    machine: Machine

    @property
    def compiled_ms(self) -> float | None:
        return min((t.ms for name, t in self.timings.items() if COMPILED in name), default=None)


def saving(rows: Iterable[Row], path: Path) -> Iterator[Row]:
    """Write each row to a new file as it comes, one JSON document a line."""
    try:
        file = path.open("xb", buffering=0)
    except FileExistsError:
        raise UserError(f"{path} exists already; give --out a new name") from None
    with file:
        for row in rows:
            file.write(msgspec.json.encode(row) + b"\n")
            yield row


def read_rows(path: Path) -> list[Row]:
    return msgspec.json.Decoder(Row).decode_lines(path.read_bytes())


def three_digits(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def with_spread(timing: Timing | None) -> str:
    if timing is None:
        return ""
    return three_digits(timing.ms) + ("" if timing.spread is None else f" ±{timing.spread / 2:.0%}")
