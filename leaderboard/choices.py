"""The orders and formats that can be asked for."""

from typing import Literal

Metric = Literal["bang-for-buck", "accuracy", "parameters", "accuracy-per-mac", "netscore"]
Format = Literal["table", "markdown", "csv", "json", "html"]
