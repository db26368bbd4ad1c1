"""The layers of model.toml. Any subclass of `Layer` with a tag, in these modules, is one."""

from collections.abc import Iterator

from bangforbuck.engine.layers import elementwise, filters, normalisation, pooling
from bangforbuck.engine.layers.base import Layer

__all__ = ["LAYER_TYPES", "elementwise", "filters", "normalisation", "pooling"]


def _descendants(parent: type[Layer]) -> Iterator[type[Layer]]:
    for child in parent.__subclasses__():
        yield child
        yield from _descendants(child)


# A class without a tag of its own gets its name as one, and only holds what its children share.
LAYER_TYPES = {
    str(kind.__struct_config__.tag): kind
    for kind in _descendants(Layer)
    if kind.__struct_config__.tag != kind.__name__
}
