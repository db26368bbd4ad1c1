"""All of a network's numbers in one flat buffer, so that the optimizer is one launch."""

from itertools import groupby
from math import prod

import torch

from bangforbuck.engine.graph import Graph
from bangforbuck.engine.initial import Arrays
from bangforbuck.engine.layers.base import Parameter
from bangforbuck.kernels.backend import Backend
from bangforbuck.kernels.muon import Block, blocks_of, muon_of
from bangforbuck.kernels.optimizer import Group, Optimizer
from bangforbuck.kernels.tensors import Weight

ALIGNMENT = 8  # numbers: 16 bytes of bf16
GROUPED, BY_MUON, UNTRAINED = range(3)  # the parts of the buffer, in order


class Parameters:
    def __init__(self, graph: Graph, backend: Backend) -> None:
        self._recipe = graph.spec.train
        self._parameters = graph.parameters
        self._places: dict[str, tuple[int, list[int]]] = {}
        self._groups: list[Group] = []
        self._blocks: list[Block] = []
        ordered = sorted(graph.parameters.items(), key=lambda item: self._treatment(item[1]))
        size = 0
        for (part, rate_scale, decay), members in groupby(
            ordered, key=lambda item: self._treatment(item[1])
        ):
            start = size
            for name, parameter in members:
                shape = list(parameter.shape)
                for axis in parameter.channel_axes:
                    shape[axis] = backend.padded(shape[axis])
                self._places[name] = size, shape
                if part == BY_MUON:
                    self._blocks += blocks_of(parameter.shape, shape, size, decay)
                size += -(-prod(shape) // ALIGNMENT) * ALIGNMENT
            if part == GROUPED:
                self._groups.append(Group(start, size, rate_scale, decay))

        wide = torch.promote_types(backend.dtype, torch.float32)
        self.values = torch.zeros(size, dtype=wide, device=backend.device)
        self.operands = self.values.to(backend.dtype)
        self.grads = torch.zeros_like(self.values)
        self.weights = {name: self._weight(name) for name in self._places}

    def optimizer(self) -> Optimizer:
        """A fresh one for the spec's recipe."""
        recipe = self._recipe
        return Optimizer(
            rule="adamw" if recipe.optimizer == "muon" else recipe.optimizer,
            momentum=recipe.momentum,
            beta2=recipe.beta2,
            groups=tuple(self._groups),
            values=self.values,
            operands=self.operands,
            grads=self.grads,
            velocity=torch.zeros_like(self.values),
            variance=None if recipe.optimizer == "sgd" else torch.zeros_like(self.values),
            average=self.values.clone() if recipe.average else None,
            filters=muon_of(self._blocks, self.values.device) if self._blocks else None,
        )

    def forget_grads(self) -> None:
        for weight in self.weights.values():
            weight.has_grad = False

    def read(self, flat: torch.Tensor | None = None) -> Arrays:
        """Copies without padding, of the values or of another buffer with their layout."""
        flat = (self.values if flat is None else flat).cpu()
        return {name: self._true(flat, name).numpy().copy() for name in self._parameters}

    def write(self, arrays: Arrays, flat: torch.Tensor | None = None) -> None:
        flat = self.values if flat is None else flat
        on_host = flat if flat.is_cpu else torch.zeros_like(flat, device="cpu")  # one transfer
        for name in self._parameters:
            self._true(on_host, name).copy_(torch.from_numpy(arrays[name]))
        flat.copy_(on_host)
        self.operands.copy_(self.values)

    def _weight(self, name: str) -> Weight:
        buffers = (self.values, self.operands, self.grads)
        value, operand, grad = (self._padded(flat, name) for flat in buffers)
        return Weight(value, operand, grad)

    def _treatment(self, parameter: Parameter) -> tuple[int, float, float]:
        if parameter.kind == "filters":
            part = BY_MUON if self._recipe.optimizer == "muon" else GROUPED
            return part, 1.0, self._recipe.decay if parameter.decay is None else parameter.decay
        rate_scale = self._recipe.bias_rate if parameter.kind == "bias" else 1.0
        return UNTRAINED if parameter.kind == "statistic" else GROUPED, rate_scale, 0.0

    def _padded(self, flat: torch.Tensor, name: str) -> torch.Tensor:
        start, shape = self._places[name]
        return flat[start : start + prod(shape)].view(shape)

    def _true(self, flat: torch.Tensor, name: str) -> torch.Tensor:
        return self._padded(flat, name)[tuple(map(slice, self._parameters[name].shape))]
