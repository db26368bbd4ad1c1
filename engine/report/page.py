"""Filling in a page. A template extends "frame.html", which holds the style and table sorting."""

from functools import cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from bangforbuck.engine.report.text import MISSING, visible


def render(template: Path, **values: object) -> str:
    """The page is ASCII, so it survives any console or redirection."""
    page = _environment(template.parent).get_template(template.name).render(values)
    return page.encode("ascii", "xmlcharrefreplace").decode()


@cache
def _environment(folder: Path) -> Environment:
    environment = Environment(
        loader=FileSystemLoader([folder, Path(__file__).parent]),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=lambda value: visible(value) if type(value) is str else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["percent"] = _percent
    environment.filters["commas"] = _commas
    return environment


def _percent(share: float | None, digits: int = 2) -> str:
    return MISSING if share is None else f"{share:.{digits}%}"


def _commas(number: int | None) -> str:
    return MISSING if number is None else f"{number:,}"
