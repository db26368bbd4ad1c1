"""Prediction in PyTorch, from pixels in host memory to probabilities there, in fp32."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from bangforbuck.engine.bench.peer_batches import whole_image_scaling
from bangforbuck.engine.bench.replay import replayable
from bangforbuck.engine.bench.styles import Style
from bangforbuck.engine.data.dataset import Indices, Pixels
from bangforbuck.engine.initial import Arrays
from bangforbuck.engine.metrics import Probabilities
from bangforbuck.engine.model import Model


class PeerPredictor:
    def __init__(
        self, model: Model, device: torch.device, style: Style, batch: int, one_pass: bool
    ) -> None:
        """`one_pass` slides the dense layers over the whole image, if the engine can as well."""
        self._model, self._device, self._style, self._batch = model, device, style, batch
        self._network = style.network(model).eval()
        self._mean, self._scale = whole_image_scaling(model, device)
        frame = model.spec.input
        self._crops, self._size = frame.crops(), frame.seen[:2]
        passes, places = list(range(len(self._crops))), [0] * len(self._crops)
        if one_pass:
            stride, across = model.graph.total_stride() or 1, self._slide()
            passes = [int(mirrored) for _, _, mirrored in self._crops]
            places = [
                top // stride * across + (frame.margin[1] - left if mirrored else left) // stride
                for top, left, mirrored in self._crops
            ]
            self._crops, self._size = [(0, 0, bool(m)) for m in sorted(set(passes))], frame.size
        self._picks = torch.tensor(passes, device=device), torch.tensor(places, device=device)
        style.place(self._network, device)
        self._pixels = torch.ones(batch, *self._mean.shape, dtype=torch.uint8, device=device)
        self._function = style.compiled(PeerPredictor._probabilities)
        self._replay: Callable[[], Tensor] | None = None
        if style.graph:
            with style.cudnn(), torch.no_grad():
                self._replay = replayable(lambda: self._function(self, self._pixels), device)

    @torch.no_grad()
    def write(self, weights: Arrays) -> None:
        for name, tensor in self._network.engine_tensors().items():
            tensor.copy_(torch.from_numpy(weights[name]))

    @torch.no_grad()
    def __call__(self, pixels: Pixels, rows: Indices) -> Probabilities:
        found = []
        with self._style.cudnn():
            for start in range(0, len(rows), self._batch):
                part = torch.from_numpy(pixels[rows[start : start + self._batch]])
                if self._replay or self._style.compile:  # which know one batch size
                    self._pixels[: len(part)].copy_(part)
                    whole = self._replay() if self._replay else self._function(self, self._pixels)
                else:
                    whole = self._probabilities(part.to(self._device))
                found.append(whole[: len(part)].cpu().numpy())
        return np.concatenate(found)

    def _probabilities(self, pixels: Tensor) -> Tensor:
        x, (height, width) = pixels.float().sub_(self._mean).mul_(self._scale), self._size
        views = []
        for top, left, mirrored in self._crops:
            view = x[:, top : top + height, left : left + width]
            views.append(view.flip(2) if mirrored else view)
        x = torch.cat(views) if len(views) > 1 else views[0]
        columns = self._network.columns(
            x.permute(0, 3, 1, 2).contiguous(memory_format=self._style.layout)
        )
        if len(columns) == len(self._picks[0]) == 1:
            return columns[0].softmax(1)
        shape = len(columns), len(views), len(pixels), self._model.spec.classes, -1
        logits = torch.stack(columns).reshape(shape)[:, self._picks[0], :, :, self._picks[1]]
        return logits.softmax(-1).mean((0, 1))

    def _slide(self) -> int:
        """Turn what takes a whole map into a window. Returns the width of the map of logits."""
        layers, graph, frame = self._network.layers, self._model.graph, self._model.spec.input
        for index, node in enumerate(graph.nodes.values()):
            module, (height, width, channels) = layers[index], node.input
            if isinstance(module, nn.AdaptiveAvgPool2d):
                layers[index] = nn.AvgPool2d((height, width), stride=1)
            elif isinstance(module, nn.Linear):
                conv = nn.Conv2d(channels, module.out_features, (height, width), device="meta")
                module.weight.data = module.weight.data.view(conv.weight.shape)
                conv.weight, conv.bias = module.weight, module.bias
                layers[index] = conv
        widths: list[int] = []
        head = layers[self._network.names.index(graph.heads[0])]
        with (
            head.register_forward_hook(lambda _, __, y: widths.append(y.shape[3])),
            torch.no_grad(),
        ):
            self._network.columns(torch.zeros(1, frame.channels, *frame.size))
        return widths[0]
