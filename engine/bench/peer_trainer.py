"""The engine's training step as a PyTorch expert would write it, with torch.nn and torch.optim."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bangforbuck.engine.bench.peer_batches import PeerBatches
from bangforbuck.engine.bench.peer_muon import PeerMuon
from bangforbuck.engine.bench.replay import replayable
from bangforbuck.engine.bench.styles import Style
from bangforbuck.engine.data.dataset import Dataset
from bangforbuck.engine.initial import Arrays
from bangforbuck.engine.model import Model
from bangforbuck.engine.training.augmentation import draw_mixes
from bangforbuck.engine.training.sampling import total_steps
from bangforbuck.engine.training.schedule import Schedule

MOST_STEPS_PER_GRAPH = 16
GRAPH_NUMBERS = 2**26  # of the images that one replay augments together
IMAGES_PER_DRAW = 2**15
MIX, AVERAGE, RATE, RATES = range(4)  # places in a step's controls; each group has its rate
KEPT_IN_FP32 = (nn.BatchNorm2d, nn.LayerNorm, nn.GroupNorm)


class PeerTrainer:
    """In a CUDA graph, augmentation and metrics are done once for all the steps of a replay."""

    def __init__(
        self, model: Model, dataset: Dataset, device: torch.device, style: Style, seed: int = 0
    ) -> None:
        self.step = 0
        self._spec = spec = model.spec
        self._device, self._style, self._seed = device, style, seed
        self._schedule = Schedule(spec.train, total_steps(spec, dataset))
        self._batches = PeerBatches(model, dataset, device, seed)
        self._network = style.network(model).train()
        style.place(self._network, device)
        self._copies: dict[Tensor, Tensor] = {}  # the bf16 weight of each fp32 master
        self._muon = PeerMuon(spec.train.momentum)
        self._optimizer = self._make_optimizer(model)
        self._masters = [p for group in self._optimizer.param_groups for p in group["params"]]
        self._masters += self._muon.weights
        self._averages = [p.detach().clone() for p in self._masters if spec.train.average]
        self._totals = torch.zeros(2, device=device)
        fitting = GRAPH_NUMBERS // (spec.train.batch * dataset.pixels[0].size)
        self._group = min(MOST_STEPS_PER_GRAPH, max(1, fitting)) if style.graph else 1
        self._script = self._draw(self._group)
        self._augment = style.compiled(PeerTrainer._augmented)
        self._loss = style.compiled(PeerTrainer._loss_and_logits)
        self._replays = self._capture() if style.graph else {}

    def advance(self, steps: int) -> None:
        per_draw = max(1, IMAGES_PER_DRAW // self._spec.train.batch // self._group) * self._group
        with self._style.cudnn():
            while steps:
                count, done = min(steps, per_draw), 0
                script = self._draw(count)
                while done < count:
                    length = self._group if count - done >= self._group else 1
                    part = [each[done : done + length] for each in script]
                    if self._replays:
                        for fixed, values in zip(self._script, part, strict=True):
                            fixed[:length].copy_(values)
                        self._replays[length]()
                    else:
                        self._script = part
                        self.run_steps(1)
                    done += length
                self.step, steps = self.step + count, steps - count

    def run_steps(self, count: int) -> None:
        """The first steps of the script. Nothing here may wait for the device."""
        x, labels = self._augment(self, *self._script)
        controls, losses, scores = self._script[-1], [], []
        for step, images in enumerate(torch.split(x, self._spec.train.batch)[:count]):
            loss, logits = self._loss(self, images, labels[step], controls[step, MIX])
            self._network.zero_grad()
            torch.autograd.backward(loss)
            self._update(controls[step])
            losses.append(loss.detach())
            scores.append(logits)
        right = (torch.stack(scores).argmax(-1) == labels[:count]).sum() / labels.shape[1]
        self._totals += torch.stack([torch.stack(losses).sum(), right])

    def totals(self) -> tuple[float, float]:
        """The sums of the steps' mean losses and accuracies."""
        loss, accuracy = self._totals.tolist()
        return loss / len(self._network.heads), accuracy

    def weights(self) -> Arrays:
        tensors = self._network.engine_tensors().items()
        return {name: tensor.detach().float().cpu().numpy().copy() for name, tensor in tensors}

    def _capture(self) -> dict[int, Callable[[], None]]:
        """A graph for a group of steps, and one for those left over. Warming up is undone."""
        state = [*self._network.state_dict().values(), *self._masters, *self._averages]
        fresh, replays = [tensor.detach().clone() for tensor in state], {}
        with self._style.cudnn():
            for steps in sorted({self._group, 1}, reverse=True):
                work, warm_up = partial(self.run_steps, steps), partial(self.run_steps, 1)
                replays[steps] = replayable(work, self._device, warm_up)
        for tensor, values in zip(state, fresh, strict=True):
            tensor.detach().copy_(values)
        for moments in self._optimizer.state.values():
            for moment in moments.values():
                moment.zero_()
        for velocity in self._muon.velocities:
            velocity.zero_()
        self._totals.zero_()
        return replays

    def _draw(self, steps: int) -> list[Tensor]:
        recipe, start = self._spec.train, self.step
        horizon = max(1, recipe.average * self._schedule.total_steps)
        rates = self._schedule.rates(start, steps)
        controls = [
            draw_mixes(self._spec.augment.mixup, self._seed, start, steps),
            1 / np.arange(start + 1, start + steps + 1).clip(max=horizon),
            rates,
            *(rates * group["rate_scale"] for group in self._optimizer.param_groups),
        ]
        rows, views = self._batches.draw(start, steps)
        numbers = torch.from_numpy(np.stack(controls, 1)).float()
        # A graph reads its rates from device memory. Eager code reads them in Python.
        return [
            self._sent(rows),
            self._sent(views),
            self._sent(numbers) if self._style.graph else numbers,
        ]

    def _sent(self, values: Tensor) -> Tensor:
        if self._device.type == "cuda":  # from pinned memory, the host does not wait
            return values.pin_memory().to(self._device, non_blocking=True)
        return values.to(self._device)

    def _augmented(self, rows: Tensor, views: Tensor, controls: Tensor) -> tuple[Tensor, Tensor]:
        x, labels = self._batches.make(rows, views, controls[:, MIX])
        dtype = torch.bfloat16 if self._style.bf16 else torch.float32
        return x.to(dtype).contiguous(memory_format=self._style.layout), labels

    def _loss_and_logits(self, x: Tensor, labels: Tensor, mix: Tensor) -> tuple[Tensor, Tensor]:
        bf16, smoothing = self._style.bf16 is not None, self._spec.train.smoothing
        with torch.autocast(self._device.type, torch.bfloat16, bf16, cache_enabled=False):
            columns = self._network.columns(x)
        losses = []
        for logits in columns:
            loss = functional.cross_entropy(logits.float(), labels, label_smoothing=smoothing)
            if self._spec.augment.mixup:
                partners = labels.flip(0)
                other = functional.cross_entropy(
                    logits.float(), partners, label_smoothing=smoothing
                )
                loss = loss + (other - loss) * mix
            losses.append(loss)
        return sum(losses[1:], losses[0]), columns[0].detach()

    @torch.no_grad()
    def _update(self, controls: Tensor) -> None:
        for place, group in enumerate(self._optimizer.param_groups, RATES):
            group["lr"] = controls[place] if self._style.graph else float(controls[place])
        masters, copies = list(self._copies), list(self._copies.values())
        if copies:
            torch._foreach_copy_(_grads(masters), _grads(copies))
        self._optimizer.step()
        self._muon.step(controls[RATE])
        if copies:
            torch._foreach_copy_(copies, masters)
        if self._averages:
            moves = torch._foreach_sub(self._masters, self._averages)
            torch._foreach_mul_(moves, controls[AVERAGE])
            torch._foreach_add_(self._averages, moves)

    def _make_optimizer(self, model: Model) -> torch.optim.Optimizer:
        recipe, groups = self._spec.train, dict[tuple[float, float], list[Tensor]]()
        for name, parameter in model.graph.parameters.items():
            if parameter.kind == "statistic":
                continue
            node, _, role = name.rpartition(".")
            module = self._network.layers[self._network.names.index(node)]
            master = weight = getattr(module, role)
            if self._style.bf16 == "weights" and not isinstance(module, KEPT_IN_FP32):
                master = weight.detach().clone()
                master.grad = torch.zeros_like(master)
                weight.data = weight.data.to(torch.bfloat16)
                self._copies[master] = weight
            decay = recipe.decay if parameter.decay is None else parameter.decay
            if parameter.kind == "filters" and recipe.optimizer == "muon":
                self._muon.add(master, parameter.shape, decay)
                continue
            rate_scale = recipe.bias_rate if parameter.kind == "bias" else 1.0
            groups.setdefault((rate_scale, decay * (parameter.kind == "filters")), []).append(
                master
            )
        listed: list[dict[str, Any]] = [
            {"params": members, "rate_scale": rate_scale, "weight_decay": decay}
            for (rate_scale, decay), members in groups.items() or [((1.0, 0.0), [])]
        ]
        fused = self._style.tuned or None
        if recipe.optimizer == "sgd":
            return torch.optim.SGD(listed, recipe.rate, recipe.momentum, fused=fused)
        rule = torch.optim.Adam if recipe.optimizer == "adam" else torch.optim.AdamW
        capturable = self._style.graph and self._device.type == "cuda"
        betas = recipe.momentum, recipe.beta2
        return rule(listed, recipe.rate, betas, fused=fused, capturable=capturable)


def _grads(tensors: list[Tensor]) -> list[Tensor]:
    return [tensor.grad for tensor in tensors if tensor.grad is not None]
