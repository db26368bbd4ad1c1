"""Softmax cross-entropy with label smoothing and mixup, and its gradient."""

import torch
from torch import Tensor

from bangforbuck.kernels.backend import Operation
from bangforbuck.kernels.tensors import Control, with_channels


def on_torch(
    logits: Tensor,
    classes: int,
    labels: Tensor,
    smoothing: float,
    controls: Tensor,
    totals: Tensor,
) -> Tensor:
    """Return the gradient of the batch's mean loss.

    `logits` is (batch, 1, 1, padded classes) and `labels` int32. The fp32 pair `totals` gains the
    mean loss, and the share of the batch whose first largest logit is at its label.
    """
    batch, mix = len(logits), float(controls[Control.MIX])
    log_p = logits.view(batch, -1)[:, :classes].to(totals.dtype).log_softmax(1)
    target = torch.full_like(log_p, smoothing / classes)
    target.scatter_(1, labels.long()[:, None], 1 - smoothing + smoothing / classes)
    if mix:
        target = target.lerp(target.flip(0), mix)
    right = (log_p.argmax(1) == labels).sum()
    totals.add_(torch.stack([-(target * log_p).sum(), right.to(totals.dtype)]), alpha=1 / batch)
    gradient = log_p.exp_().sub_(target).div_(batch).to(logits.dtype)
    return with_channels(gradient, logits.shape[-1]).view(logits.shape)


cross_entropy = Operation("cross_entropy", on_torch)
