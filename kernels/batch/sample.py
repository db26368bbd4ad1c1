"""The self-check's sample of batch assembly."""

from dataclasses import replace

import torch

from bangforbuck.kernels.batch.script import Assembly, Images, Script, View
from bangforbuck.kernels.samples import Draw, Sample

STEPS, BATCH, IMAGES, HEIGHT, WIDTH = 2, 5, 7, 23, 19


def sample(draw: Draw, images: Images, script: Script, assembly: Assembly) -> Sample:
    channels = images.pixels.shape[-1]
    images = Images(
        draw.below(256, IMAGES, HEIGHT, WIDTH, channels).to(torch.uint8),
        draw.below(1000, IMAGES),
        draw.normal(HEIGHT, WIDTH, channels) * 16 + 128,
        (draw.normal(channels).abs() + 1) / 128,
    )
    views = torch.zeros(STEPS, BATCH, len(View), dtype=torch.float32)
    views[..., View.XX] = views[..., View.YY] = views[..., View.GAIN] = 1
    views[..., [View.X0, View.Y0]] += draw.below(9, STEPS, BATCH, 2) - 2
    if assembly.resample:
        views[..., : View.GAIN] += draw.normal(STEPS, BATCH, View.GAIN) / 8
    if assembly.recolour:
        views[..., View.GAIN : View.LEFT] += draw.normal(STEPS, BATCH, 2) * torch.tensor([0.25, 32])
    if assembly.cutout:
        views[..., View.LEFT :] = draw.below(8, STEPS, BATCH, 4) + torch.tensor([-2, -2, 8, 8])
    controls = torch.stack([torch.zeros_like(draw.controls()), draw.controls()])
    script = Script(draw.below(IMAGES, STEPS, BATCH), views, controls, draw.below(1, 1) + 1)
    moving = replace(assembly, height=HEIGHT - 2, width=WIDTH - 2, still=False)
    return Sample((images, script, moving))
