"""Convolution on Triton: which kernels run, on what tiles, and how much of the epilogue fuses."""

from dataclasses import dataclass, replace
from math import prod

from torch import Tensor

from bangforbuck.kernels import tiles
from bangforbuck.kernels.conv.depthwise import depthwise_backward, depthwise_forward
from bangforbuck.kernels.conv.gemm import Forward, conv_backward, conv_forward
from bangforbuck.kernels.conv.layout import InputGradient, Layer, WeightGradient
from bangforbuck.kernels.epilogue.fused import Gate, Stages, prepare_stages
from bangforbuck.kernels.epilogue.stages import BatchNorm, Epilogue
from bangforbuck.kernels.epilogue.standalone import finish_with, undo_stages
from bangforbuck.kernels.epilogue.sums import (
    Moments,
    VectorGradients,
    moments_for,
    vector_gradients_for,
)
from bangforbuck.kernels.geometry import Convolution, Window
from bangforbuck.kernels.indexing import Divisor, Raster, channels_of, divisor, raster, taps_of
from bangforbuck.kernels.language import cdiv
from bangforbuck.kernels.launching import empty
from bangforbuck.kernels.reduction import target_of, tree_for
from bangforbuck.kernels.tensors import Gradients, Output, Weight
from bangforbuck.kernels.tiles import Product, Tile


def conv(
    x: Tensor, weight: Weight, bias: Weight | None, shape: Convolution, epilogue: Epilogue
) -> Output:
    plan = _Plan.of(x, weight, bias, shape)
    batch_norm = epilogue.norm if epilogue.norm and epilogue.norm.training else None
    # A local layer's tile holds one site, so it can neither pool nor share a vector's gradient.
    apart = batch_norm or (shape.local and (epilogue.pool or epilogue.slope))
    stages = plan.prepare(Epilogue() if apart else epilogue)
    moments = plan.forward(stages, batch_norm)
    y, undo = finish_with(stages.y, epilogue, moments) if apart else (stages.y, None)

    def backward(dy: Tensor, want_dx: bool) -> Gradients:
        # Before the first launch, so that its self-check runs on these tiles too.
        chosen = plan.backward_tiles(want_dx)
        if undo is None and epilogue.residual is None:
            dx, dresidual = plan.backward(dy, stages.gate, epilogue.slope, *chosen), None
        else:
            dz, dresidual = undo(dy, True) if undo else undo_stages(dy, None, stages, epilogue)
            assert dz is not None
            dx = plan.backward(dz, stages.gate.opened(), None, *chosen)
        return Gradients(None if dx is None else dx.view(x.shape), dresidual)

    return Output(y, backward)


def is_dense(x: Tensor, shape: Convolution) -> bool:
    window = shape.window
    whole_map = (window.height, window.width) == x.shape[1:3]
    unpadded = not (window.padding or window.padding_after)
    return whole_map and unpadded and shape.groups == 1 and not shape.local


@dataclass(frozen=True)
class _Plan:
    x: Tensor
    weight: Weight
    bias: Weight | None
    shape: Convolution
    layer: Layer
    size: tuple[int, int, int]  # the output's batch, height and width, before any pool
    stored_filters: int
    group_channels: int
    group_filters: int
    processors: int

    @staticmethod
    def of(x: Tensor, weight: Weight, bias: Weight | None, shape: Convolution) -> "_Plan":
        if is_dense(x, shape):  # as one pixel, or the input's gradient would try every tap
            x, shape = x.view(len(x), 1, 1, -1), replace(shape, window=Window(1, 1))
        batch, height, width, stored = x.shape
        stored_filters = weight.operand.shape[2 if shape.local else 0]
        channels, filters = stored, stored_filters
        if shape.groups > 1 and not shape.depthwise:
            channels, filters = shape.channels // shape.groups, shape.filters // shape.groups
        inward, outward = channels_of(stored, channels), channels_of(stored_filters, filters)
        layer = Layer(
            x, weight.operand, raster(batch, height, width), inward, taps_of(shape.window),
            divisor(shape.groups), divisor(channels // inward.VECTOR),
            divisor(filters // outward.VECTOR), shape.local,
        )  # fmt: skip
        size = (batch, *shape.window.output(height, width))
        counts = stored_filters, channels, filters, tiles.processors(x.device)
        return _Plan(x, weight, bias, shape, layer, size, *counts)

    @property
    def groups(self) -> int:
        """Those that get tiles of their own."""
        return 1 if self.shape.depthwise else self.shape.groups

    @property
    def sites(self) -> int:
        return prod(self.size[1:]) if self.shape.local else 1

    @property
    def last_group_filters(self) -> int:
        return self.stored_filters - (self.groups - 1) * self.group_filters

    @property
    def depth(self) -> int:
        """The numbers in one filter."""
        return self.layer.taps.size * (1 if self.shape.depthwise else self.group_channels)

    @property
    def flops(self) -> int:
        return 2 * prod(self.size) * self.depth * self.stored_filters

    def prepare(self, epilogue: Epilogue) -> Stages:
        channels = channels_of(self.stored_filters, self.group_filters)
        return prepare_stages(self.size, channels, self.x, epilogue)

    def forward(self, stages: Stages, norm: BatchNorm | None) -> Moments | None:
        """Takes the batch's statistics too, if given a norm."""
        rows, columns = stages.gate.rows // self.sites, self.last_group_filters
        product = Product(rows, columns, self.depth, self.groups * self.sites, self.x.dtype)
        if self.shape.depthwise:
            tile = tiles.map_tile(columns)
        else:
            tile = tiles.forward_tile(product, self.processors)
        row_blocks, column_blocks = cdiv(rows, tile.M), cdiv(columns, tile.N)
        grid = row_blocks * self.sites, column_blocks * self.groups
        moments = moments_for(norm, *grid, tile) if norm else None
        common = self.layer, self.bias.value if self.bias else None, stages, moments
        if self.shape.depthwise:
            depthwise_forward.launch(grid, *common, tile, flops=self.flops)
            return moments
        turns = all_turns = cdiv(self.depth, tile.K)
        tree = None
        if tiles.splits_forward(prod(grid), all_turns, self.processors):
            turns = tiles.turns_per_split(prod(grid), all_turns, self.processors)
            tree = tree_for(self.weight.grad, prod(grid), cdiv(all_turns, turns), tile.M * tile.N)
        work = Forward(tile, divisor(row_blocks), divisor(column_blocks), len(self.x), turns, tree)
        conv_forward.launch((*grid, cdiv(all_turns, turns)), *common, work, flops=self.flops)
        return moments

    def backward(
        self, dy: Tensor, gate: Gate, slope: Weight | None, for_weights: Tile, for_dx: Tile | None
    ) -> Tensor | None:
        weights = self._weight_gradient(for_weights)
        vectors = self._vector_gradients(gate, slope, for_weights)
        first = weights.programs + (vectors.programs if vectors else 0)
        inputs = self._input_gradient(for_dx) if for_dx else None
        programs = first + (self._dx_product.programs(for_dx) if for_dx else 0)
        (depthwise_backward if self.shape.depthwise else conv_backward).launch(
            (programs,), dy, self.layer, gate, weights, vectors, inputs, first,
            vectors is not None, flops=self.flops * (2 if inputs else 1),
        )  # fmt: skip
        return inputs.dx if inputs else None

    def backward_tiles(self, want_dx: bool) -> tuple[Tile, Tile | None]:
        """Of the weights' gradient, and of the input's."""
        if self.shape.depthwise:
            for_weights = tiles.depthwise_weight_tile(self.stored_filters)
            for_dx = tiles.map_tile(self.stored_filters)
        else:
            for_weights = tiles.weight_gradient_tile(self._weight_product, self.processors)
            for_dx = tiles.input_gradient_tile(self._dx_product, self.processors)
        return for_weights, for_dx if want_dx else None

    def _vector_gradients(
        self, gate: Gate, slope: Weight | None, for_weights: Tile
    ) -> VectorGradients | None:
        channels = channels_of(self.stored_filters)  # vectors know no groups
        gate = gate._replace(channels=channels._replace(chunks=channels.chunks * self.sites))
        if self.shape.local:  # its biases are one long vector
            images = raster(len(self.x), 1, 1)
            gate = gate._replace(maps=images, outputs=images)
        if self.shape.depthwise:
            tile = tiles.map_tile(self.stored_filters)
        else:
            tile = tiles.bias_tile(for_weights)
        return vector_gradients_for(gate, tile, self.bias, slope, None)

    @property
    def _weight_product(self) -> Product:
        pixels, copies = prod(self.size) // self.sites, self.groups * self.sites
        return Product(self.depth, self.last_group_filters, pixels, copies, self.x.dtype)

    def _weight_gradient(self, tile: Tile) -> WeightGradient:
        product = self._weight_product
        sums, all_turns = product.programs(tile), cdiv(product.depth, tile.K)
        turns = tiles.turns_per_split(sums, all_turns, self.processors)
        tree = tree_for(self.weight.grad, sums, cdiv(all_turns, turns), tile.M * tile.N)
        return WeightGradient(
            sums * tree.leaves, target_of(self.weight), tile, *_blocks(product, tile),
            product.depth, turns, tree,
        )  # fmt: skip

    @property
    def _phases(self) -> tuple[int, int]:
        stride = self.shape.window.stride
        return (self.x.shape[1], self.x.shape[2]) if self.shape.local else (stride, stride)

    @property
    def _cells(self) -> Raster:
        return raster(len(self.x), *map(cdiv, self.x.shape[1:3], self._phases))

    @property
    def _dx_product(self) -> Product:
        columns = self.x.shape[-1] - (self.groups - 1) * self.group_channels
        depth = prod(self.shape.window.reach) * self.group_filters
        copies = prod(self._phases) * self.groups
        return Product(self._cells.pixels, columns, depth, copies, self.x.dtype)

    def _input_gradient(self, tile: Tile) -> InputGradient:
        reach = self.shape.window.reach
        return InputGradient(
            empty(self.x.shape, self.x), tile, *_blocks(self._dx_product, tile),
            divisor(self._phases[1]), self._cells, prod(reach), divisor(reach[1]),
        )  # fmt: skip


def _blocks(product: Product, tile: Tile) -> tuple[Divisor, Divisor]:
    return divisor(cdiv(product.rows, tile.M)), divisor(cdiv(product.columns, tile.N))
