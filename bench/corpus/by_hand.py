"""Programs on PyTorch whose layers are no modules. labels.py says how they are marked."""

from typing import Any

import torch
from labels import FITS, LEAK, TOO_LARGE, deserves
from torch import nn


def rows(count: int, width: int = 2048) -> Any:
    return torch.empty(count, width, device="cuda")


def weights(count: int, width: int = 2048) -> list[Any]:
    return [(rows(width, width) * 0.02).requires_grad_() for _ in range(count)]


def forward(layers: list[Any], hidden: Any) -> Any:
    for weight in layers:
        hidden = (hidden @ weight).relu()
    return hidden


def descend(layers: list[Any], loss: Any) -> None:
    loss.backward()
    with torch.no_grad():
        for weight in layers:
            weight -= 0.1 * weight.grad
            weight.grad = None


class Stack(nn.Module):
    def __init__(self, depth: int) -> None:
        super().__init__()
        self.layers, self.act = nn.ParameterList(weights(depth)), nn.GELU()

    def forward(self, hidden: Any) -> Any:
        for weight in self.layers:
            hidden = hidden + self.act(hidden @ weight) * 0.5
        return hidden


@deserves(TOO_LARGE)
def a_deep_first_step() -> None:
    forward(weights(60), rows(16384))


@deserves(LEAK)
def summed_losses() -> None:
    layers, total = weights(6), 0
    while True:
        total += forward(layers, rows(2048)).mean()  # here


@deserves(FITS)
def a_deep_model_that_just_fits() -> None:
    layers = weights(48)
    for _ in range(5):
        descend(layers, forward(layers, rows(7168)).mean())


@deserves(TOO_LARGE)
def a_module_loops_over_its_weights() -> None:
    Stack(60)(rows(8192))


@deserves(LEAK)
def summed_losses_of_one_layer() -> None:
    (weight,), total = weights(1), 0
    while True:
        total = total + (rows(8192) @ weight).relu().sum()  # here


@deserves(TOO_LARGE)
def modules_with_a_residual_between() -> None:
    layers, act = [nn.Linear(2048, 2048, device="cuda") for _ in range(60)], nn.ReLU()
    hidden = rows(8192)
    for layer in layers:
        hidden = hidden + act(layer(hidden))


@deserves(TOO_LARGE)
def a_long_batch_after_short_ones() -> None:
    layers = weights(40)
    for step in range(20):
        descend(layers, forward(layers, rows(16384 if step == 12 else 1024)).mean())


@deserves(LEAK)
def training_keeps_its_outputs() -> None:
    layers, kept = weights(12), []
    while True:
        output = forward(layers, rows(4096))
        descend(layers, output.mean())
        kept.append(output.detach().softmax(-1))  # here


@deserves(LEAK)
def validation_without_no_grad() -> None:
    model, losses = Stack(8), []
    optimiser = torch.optim.AdamW(model.parameters())
    for _ in range(5):
        optimiser.zero_grad(), model(rows(512)).mean().backward(), optimiser.step()
    while True:
        losses.append(model(rows(512)).mean())  # here


@deserves(TOO_LARGE)
def momentum_arrives_in_a_loop() -> None:
    layers, momenta = weights(24, 4096), []
    forward(layers, rows(256, 4096)).mean().backward()
    with torch.no_grad():
        for weight in layers:
            momenta.append(weight.grad * 0.1)
            weight -= 0.01 * momenta[-1]


@deserves(FITS)
def weights_fill_most_of_the_card() -> None:
    layers = weights(170)
    with torch.no_grad():
        for _ in range(6):
            forward(layers, rows(16384))


@deserves(TOO_LARGE)
def a_data_set_and_then_a_deep_step() -> None:
    data = [rows(4096) / 255 for _ in range(64)]
    parts = [(nn.Linear(2048, 2048, device="cuda"), nn.GELU()) for _ in range(40)]
    nn.Sequential(*(part for pair in parts for part in pair))(data[0])


@deserves(FITS)
def a_module_with_weights_that_just_fits() -> None:
    model = Stack(30)
    optimiser = torch.optim.SGD(model.parameters())
    for _ in range(5):
        optimiser.zero_grad(), model(rows(6144)).mean().backward(), optimiser.step()


@deserves(LEAK)
def inference_keeps_its_outputs() -> None:
    layers, kept = weights(30), []
    with torch.no_grad():
        while True:
            kept.append(forward(layers, rows(8192)).softmax(-1))  # here


@deserves(TOO_LARGE)
def attention_heads_within_layers() -> None:
    layers, hidden = [weights(4, 1024) for _ in range(48)], rows(2048, 1024)
    for *projections, output in layers:
        parts = zip(*((hidden @ each).chunk(8, -1) for each in projections), strict=True)
        heads = [(query @ key.T).softmax(-1) @ value for query, key, value in parts]
        hidden = hidden + torch.cat(heads, -1) @ output


@deserves(LEAK)
def a_hidden_state_is_never_detached() -> None:
    cell, hidden = nn.GRUCell(2048, 2048, device="cuda"), rows(512)
    while True:
        hidden = cell(rows(512), hidden)  # here


@deserves(TOO_LARGE)
def two_towers_before_one_backward_pass() -> None:
    layers, outputs = (
        [nn.Sequential(nn.Linear(2048, 2048, device="cuda"), nn.GELU()) for _ in range(20)],
        [],
    )
    for hidden in (rows(8192), rows(8192)):
        for layer in layers:
            hidden = hidden + layer(hidden)
        outputs.append(hidden)
