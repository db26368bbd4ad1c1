"""Train on 8×8 digits with the engine's tensor and tape alone, and check the accuracy."""

import torch

from bangforbuck.engine.backends import choose_backend
from bangforbuck.engine.data.loading import load_dataset
from bangforbuck.engine.graph import Graph
from bangforbuck.engine.initial import initial_weights
from bangforbuck.engine.layers.filters import Conv, Dense
from bangforbuck.engine.layers.pooling import MaxPool
from bangforbuck.engine.network import Network
from bangforbuck.engine.options import Hardware
from bangforbuck.engine.spec import Input, Spec
from bangforbuck.engine.tensor import Tape
from bangforbuck.kernels.optimizer import update
from bangforbuck.kernels.tensors import Control

STEPS, BATCH, RATE = 300, 64, 0.02

backend = choose_backend(Hardware())  # Triton on a recent NVIDIA GPU, otherwise torch
data = load_dataset("digits", (8, 8), val=0)
images = torch.tensor(data.pixels, device=backend.device) / 127.5 - 1
labels = torch.tensor(data.labels, device=backend.device, dtype=torch.int32)
train, test = (torch.tensor(data.splits[split]) for split in ("train", "test"))

layers = (Conv(filters=16, size=3, padding=1, activation="relu"), MaxPool(), Dense(units=10))
graph = Graph(Spec(layers=layers, input=Input(height=8, width=8, channels=1)))
network = Network(graph, backend, initial_weights(graph, seed=0))
optimizer = network.parameters.optimizer()  # AdamW, unless the spec's recipe says otherwise

# What changes from step to step lives in tensors, where kernels read it.
controls = torch.zeros(len(Control), device=backend.control_device)
steps_taken = torch.zeros(1, dtype=torch.int32, device=backend.control_device)
totals = torch.zeros(2, device=backend.device)  # sums of the loss and of the accuracy
torch.manual_seed(0)

for step in range(STEPS):
    controls[Control.STEP], controls[Control.RATE] = step + 1, RATE * (1 - step / STEPS)
    rows = train[torch.randint(len(train), (BATCH,))]
    tape = Tape(backend, controls)
    (logits,) = network(tape, tape.tensor(images[rows]))
    tape.cross_entropy(logits, labels[rows], totals)
    network.parameters.forget_grads()
    tape.backward()  # network.parameters.weights["conv1.weight"].grad can now be read
    backend.run(update, optimizer, controls, steps_taken)

tape = Tape(backend)  # without controls, it only infers
(logits,) = network(tape, tape.tensor(images[test]))
accuracy = (logits.read().flatten(1).argmax(1) == labels[test]).float().mean().item()
print(f"mean training loss {totals[0] / STEPS:.3f}, test accuracy {accuracy:.1%}")
assert accuracy > 0.95
