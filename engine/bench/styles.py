"""The ways of running PyTorch that are tried, of which the fastest becomes the peer."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import nn

from bangforbuck.engine.bench.rows import COMPILED, PLAIN
from bangforbuck.engine.model import Model
from bangforbuck.engine.torch_module import TorchNetwork
from bangforbuck.kernels.backend import Backend


@dataclass(frozen=True)
class Style:
    tuned: bool = True  # a fused optimizer, cuDNN's timed choice of kernels, ReLU in place
    channels_last: bool = True
    # "weights" keeps bf16 copies beside fp32 masters, which saves autocast's two casts a tensor.
    bf16: Literal["autocast", "weights"] | None = None
    tf32: bool = False
    graph: bool = False
    compile: str | None = None

    @property
    def name(self) -> str:
        parts = [
            COMPILED if self.compile else "",
            "CUDA graph" if self.graph else "" if self.compile else "eager",
            "channels-last" if self.channels_last else "channels-first",
            f"bf16 {self.bf16}" if self.bf16 else "",
        ]
        return ", ".join(filter(None, parts)) if self.tuned else PLAIN

    @property
    def layout(self) -> torch.memory_format:
        return torch.channels_last if self.channels_last else torch.contiguous_format

    def network(self, model: Model) -> TorchNetwork:
        network = TorchNetwork(model.graph, model.weights)
        modules = dict(zip(network.names, network.layers, strict=True))
        for module, (source, *_) in zip(network.layers, network.sources, strict=True):
            fresh_map = isinstance(modules.get(source), nn.Conv2d | nn.BatchNorm2d)
            if isinstance(module, nn.ReLU) and fresh_map and model.graph.only_reader(source):
                module.inplace = self.tuned
        return network

    def place(self, network: nn.Module, device: torch.device) -> None:
        network.to(device)
        for parameter in network.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.to(memory_format=self.layout)

    def compiled[**P, R](self, function: Callable[P, R]) -> Callable[P, R]:
        if not self.compile:
            return function
        # Our own graph holds the whole step, so Inductor must not make any.
        mode = "max-autotune-no-cudagraphs" if self.compile == "max-autotune" else self.compile
        return torch.compile(function, fullgraph=True, dynamic=False, mode=mode)

    def cudnn(self) -> AbstractContextManager[None]:
        return torch.backends.cudnn.flags(
            enabled=True, benchmark=self.tuned, deterministic=False, allow_tf32=self.tf32
        )


def usual_best(backend: Backend) -> Style:
    bf16 = backend.dtype == torch.bfloat16
    return Style(bf16="weights" if bf16 else None, tf32=bf16, graph=backend.device.type == "cuda")


def plain(backend: Backend) -> Style:
    return Style(tuned=False, channels_last=False, tf32=backend.dtype == torch.bfloat16)


def styles_for(backend: Backend, compile_mode: str | None) -> list[Style]:
    """None is less precise than the backend."""
    best = usual_best(backend)
    styles = [best, replace(best, channels_last=False)]
    if best.bf16:
        styles += [replace(best, bf16="autocast"), replace(best, bf16=None)]
    if compile_mode:
        styles.append(replace(best, compile=compile_mode))
    # Last, because cuDNN remembers its first choice of kernel for a shape, timed or not.
    return [*styles, plain(backend)]
