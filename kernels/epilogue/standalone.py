"""The epilogue on Triton, in launches of its own."""

from torch import Tensor

from bangforbuck.kernels import tiles
from bangforbuck.kernels.epilogue.fused import (
    Gate,
    Stages,
    finish_tile,
    load_gradient,
    place_rows,
    prepare_stages,
    standardise,
)
from bangforbuck.kernels.epilogue.stages import Epilogue
from bangforbuck.kernels.epilogue.sums import (
    Moments,
    NormSums,
    VectorGradients,
    add_moments,
    moments_for,
    sum_vector_gradients,
    vector_gradients_for,
)
from bangforbuck.kernels.indexing import Cover, address, count_of, cover_of, locate, place_tile
from bangforbuck.kernels.language import cdiv, tl
from bangforbuck.kernels.launching import empty, kernel
from bangforbuck.kernels.reduction import target_of
from bangforbuck.kernels.tensors import Gradients, Output
from bangforbuck.kernels.tiles import Tile


@kernel("epilogue")
def batch_statistics(z_ptr: tl.tensor, moments: Moments, cover: Cover) -> None:
    stored = count_of(cover.channels)
    pixel = tl.program_id(0) * cover.tile.M + tl.arange(0, cover.tile.M)
    columns = tl.program_id(1) * cover.tile.N + tl.arange(0, cover.tile.N)
    _pixel, _channel, offsets, exists = place_tile(cover)
    z = tl.load(z_ptr + offsets, exists, other=0.0).to(tl.float32)
    add_moments(z, moments, pixel < cover.pixels, columns, columns < stored)


@kernel("epilogue")
def epilogue_forward(z_ptr: tl.tensor, stages: Stages, tile: Tile) -> None:
    stored = count_of(stages.gate.channels)
    image, y, x, exists = place_rows(tl.program_id(0), stages.gate, tile.M)
    pixel, _ = address(image, y, x, stages.gate.maps)
    columns = tl.program_id(1) * tile.N + tl.arange(0, tile.N)
    wanted = columns < stored
    mask = exists[:, None] & wanted[None, :]
    z = tl.load(z_ptr + pixel[:, None] * stored + columns[None, :], mask, other=0.0)
    finish_tile(z.to(tl.float32), stages, tl.program_id(0), pixel, exists, columns, wanted)


@kernel("epilogue")
def epilogue_sums(dy_ptr: tl.tensor, work: VectorGradients) -> None:
    sum_vector_gradients(tl.program_id(0), dy_ptr, work)


@kernel("epilogue")
def epilogue_backward(
    dy_ptr: tl.tensor,
    dz_ptr: tl.tensor,
    dresidual_ptr: tl.tensor,
    gate: Gate,
    normed: NormSums,
    tile: Tile,
) -> None:
    stored = count_of(gate.channels)
    pixel = (tl.program_id(0) * tile.M + tl.arange(0, tile.M))[:, None]
    columns = tl.program_id(1) * tile.N + tl.arange(0, tile.N)
    wanted = columns < stored
    offsets = pixel * stored + columns[None, :]
    mask = (pixel < gate.maps.pixels) & wanted[None, :]
    image, y, x = locate(pixel, gate.maps)
    gradient, _ = load_gradient(dy_ptr, gate, image, y, x, columns[None, :], mask)
    if dresidual_ptr is not None:
        tl.store(dresidual_ptr + offsets, gradient, mask)
    if normed is not None:
        z = tl.load(normed.z + offsets, mask, other=0.0).to(tl.float32)
        unit, inverse = standardise(z, normed.norm, columns, wanted)
        plain = tl.load(normed.plain + columns, wanted, other=0.0) / gate.maps.pixels
        weighted = tl.load(normed.weighted + columns, wanted, other=0.0) / gate.maps.pixels
        factor = tl.load(normed.norm.gain + columns, wanted, other=0.0) * inverse
        gradient = gradient.to(tl.float32) - plain[None, :] - unit * weighted[None, :]
        gradient *= factor[None, :]
    tl.store(dz_ptr + offsets, gradient, mask)


def finish(x: Tensor, epilogue: Epilogue) -> Output:
    return finish_with(x, epilogue, None)


def finish_with(z: Tensor, epilogue: Epilogue, moments: Moments | None) -> Output:
    """`moments` are the batch's statistics, if the kernel that wrote `z` has taken them."""
    batch, height, width, _ = z.shape
    _, channels, tile = cover = cover_of(z)
    stages = prepare_stages((batch, height, width), channels, z, epilogue)
    if epilogue.norm and stages.norm and epilogue.norm.training:
        if moments is None:
            moments = moments_for(epilogue.norm, *cover.grid, tile)
            batch_statistics.launch(cover.grid, z, moments, cover)
        norm = stages.norm._replace(mean=moments.mean, variance=moments.variance)
        stages = stages._replace(norm=norm)
    epilogue_forward.launch((cdiv(stages.gate.rows, tile.M), cover.grid[1]), z, stages, tile)
    kept = z if epilogue.norm else None
    return Output(stages.y, lambda dy, want_dx: undo_stages(dy, kept, stages, epilogue))


def undo_stages(dy: Tensor, z: Tensor | None, stages: Stages, epilogue: Epilogue) -> Gradients:
    """Write out the gradient at the epilogue's input `z`, which only a norm needs to be given."""
    gate, norm, added = stages.gate, epilogue.norm, epilogue.residual is not None
    gated = gate.POOL or gate.ACTIVATION != "none"
    if not (gated or norm):
        return Gradients(dy, dy if added else None)
    stored, normed = dy.shape[-1], None
    if norm and stages.norm:
        sums = (empty((stored,), norm.mean) for _ in range(2))
        normed = NormSums(z, stages.norm, target_of(norm.gain), *sums)
    tile, shift = tiles.map_tile(stored), norm.shift if norm else None
    if work := vector_gradients_for(gate, tile, shift, epilogue.slope, normed):
        epilogue_sums.launch((work.programs,), dy, work)
    dz = empty((len(dy), gate.maps.height.value, gate.maps.width.value, stored), dy)
    # The residual's gradient needs memory of its own only where it is neither `dy` nor `dz`.
    between = empty(dz.shape, dz) if added and gated and norm else None
    grid = cdiv(gate.maps.pixels, tile.M), cdiv(stored, tile.N)
    epilogue_backward.launch(grid, dy, dz, between, gate, normed, tile)
    if not added:
        return Gradients(dz)
    return Gradients(dz, between if between is not None else dy if norm else dz)
