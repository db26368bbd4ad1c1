import numpy as np
import pytest
import torch
from scipy.ndimage import map_coordinates

from bangforbuck.kernels.batch import assemble
from bangforbuck.kernels.batch.script import Assembly, Images, Script, View
from bangforbuck.kernels.tensors import Control
from tests.kernels.backends import EXACT, NATIVE
from tests.kernels.reference import Case

EFFECTS = ("resample", "recolour", "cutout", "mixup")
HEIGHT, WIDTH, BATCH, MIX = 13, 11, 3, 0.25


def draw_views(rng, effects):
    """Crops that hang over the edge, one of them mirrored."""
    views = np.zeros((BATCH, len(View)), np.float32)
    views[:, [View.XX, View.YY, View.GAIN]] = 1
    views[:, [View.X0, View.Y0]] = rng.integers(-2, 6, (BATCH, 2))
    views[0, [View.XX, View.X0]] = -1, WIDTH
    if "resample" in effects:
        views[:, : View.GAIN] += rng.normal(0, 0.2, (BATCH, 6))
    if "recolour" in effects:
        views[:, [View.GAIN, View.OFFSET]] += rng.normal(0, [0.2, 20], (BATCH, 2))
    if "cutout" in effects:
        views[:, View.LEFT :] = rng.integers(0, 4, (BATCH, 4)) + np.array([-1, -1, 5, 5])
    return views


def shown(image, mean, scale, view):
    y, x = np.indices((HEIGHT, WIDTH))
    centred = (image * view[View.GAIN] + view[View.OFFSET] - mean) * scale
    source = [view[at] * x + view[at + 1] * y + view[at + 2] for at in (View.YX, View.XX)]
    planes = [map_coordinates(plane, source, order=1, mode="nearest") for plane in centred.T.mT]
    left, top, right, bottom = view[View.LEFT :]
    return (
        np.stack(planes, -1) * ~((left <= x) & (x < right) & (top <= y) & (y < bottom))[..., None]
    )


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("effects", [(), *((each,) for each in EFFECTS), EFFECTS], ids="+".join)
def test_a_batch_is_what_its_row_of_the_script_says(backend, card_tiles, channels, effects):
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, (6, 16, 15, channels), np.uint8)
    mean = rng.uniform(100, 150, pixels.shape[1:]).astype(np.float32)
    scale = rng.uniform(0.01, 0.02, channels).astype(np.float32)
    labels, indices = np.arange(6, dtype=np.int32) * 3, np.int32([[0, 1, 2], [5, 2, 4]])
    views = np.stack([draw_views(rng, effects) for _ in indices])
    controls = rng.random((2, len(Control)), np.float32)
    controls[1, Control.MIX] = MIX

    def on(device, *arrays):
        return [torch.from_numpy(array).to(device) for array in arrays]

    images = Images(*on(backend.device, pixels, labels, mean, scale))
    row = on(backend.control_device, controls, np.int32([1]))
    script = Script(*on(backend.device, indices, views), *row)
    flags = dict.fromkeys(effects, True)
    assembly = Assembly(HEIGHT, WIDTH, backend.padded(channels), backend.dtype, **flags)
    batch = backend.run(assemble, images, script, assembly)

    pairs = zip(pixels[indices[1]], views[1].astype(float), strict=True)
    x = torch.from_numpy(np.stack([shown(image, mean, scale, view) for image, view in pairs]))
    Case(backend).close(batch.x, x.lerp(x.flip(0), MIX) if "mixup" in effects else x, "x")
    assert batch.labels.tolist() == [15, 6, 12]
    assert batch.controls.tolist() == controls[1].tolist()


@pytest.mark.parametrize("backend", [EXACT, NATIVE[1]], indirect=True)
def test_images_past_two_gigabytes(backend):
    """On a CPU, only the pages that are touched take memory."""
    count, on = 2**31 // 64**2 + 2, {"device": backend.device}
    pixels = torch.empty(count, 64, 64, 1, dtype=torch.uint8, **on)
    pixels[-1] = 7
    labels = torch.zeros(count, dtype=torch.int32, **on)
    images = Images(pixels, labels, torch.zeros(64, 64, 1, **on), torch.ones(1, **on))
    script = Script(
        torch.full((1, 1), count - 1, dtype=torch.int32, **on),
        torch.zeros(1, 1, len(View), **on),
        torch.zeros(1, len(Control), **on),
        labels[:1],
    )
    batch = backend.run(assemble, images, script, Assembly(2, 2, 4, backend.dtype))
    assert batch.x.flatten(0, 2).tolist() == [[7, 0, 0, 0]] * 4
