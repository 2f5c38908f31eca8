"""Programs on PyTorch that were written after the tuning, and so are all kept aside."""

import copy
from typing import Any

import torch
from by_hand import rows, weights
from labels import FITS, LEAK, TOO_LARGE, deserves
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint


def linear(width: int = 2048) -> Any:
    return nn.Linear(width, width, device="cuda")


def perceptron(depth: int) -> Any:
    return nn.Sequential(*(part for _ in range(depth) for part in (linear(), nn.Tanh())))


def gpt_weights(depth: int) -> list[dict[str, Any]]:
    shapes = {"qkv": (768, 2304), "out": (768, 768), "up": (768, 3072), "down": (3072, 768)}
    return [
        {name: (rows(*shape) * 0.02).requires_grad_() for name, shape in shapes.items()}
        for _ in range(depth)
    ]


def gpt(blocks: list[dict[str, Any]], batch: int) -> Any:
    hidden = torch.empty(batch, 1024, 768, device="cuda")
    for block in blocks:
        query, key, value = (functional.layer_norm(hidden, (768,)) @ block["qkv"]).chunk(3, -1)
        hidden = hidden + ((query @ key.mT).softmax(-1) @ value) @ block["out"]
        hidden = hidden + functional.gelu(hidden @ block["up"]) @ block["down"]
    return hidden


@deserves(TOO_LARGE)
def a_functional_gpt() -> None:
    gpt(gpt_weights(24), 8)


@deserves(FITS)
def a_functional_gpt_with_adam() -> None:
    blocks = gpt_weights(12)
    optimiser = torch.optim.Adam([each for block in blocks for each in block.values()])
    for _ in range(6):
        optimiser.zero_grad(), gpt(blocks, 3).mean().backward(), optimiser.step()


@deserves(LEAK)
def a_functional_gpt_logs_its_losses() -> None:
    blocks, losses = gpt_weights(3), []
    while True:
        losses.append(gpt(blocks, 1).mean())  # here


@deserves(TOO_LARGE)
def weights_in_one_stacked_tensor() -> None:
    hidden = rows(16384)
    for weight in torch.empty(60, 2048, 2048, device="cuda", requires_grad=True):
        hidden = (hidden @ weight).relu()


@deserves(FITS)
def checkpointed_layers_in_a_loop() -> None:
    layers = weights(40)
    for _ in range(3):
        hidden = rows(7168)
        for weight in layers:
            hidden = checkpoint(lambda x, w: (x @ w).relu(), hidden, weight, use_reentrant=False)
        hidden.mean().backward()


@deserves(LEAK)
def a_sampler_without_no_grad() -> None:
    model, image = perceptron(4), rows(1024)
    for _ in range(1000):
        image = image - 0.1 * model(image)  # here


@deserves(LEAK)
def policy_gradients_over_endless_episodes() -> None:
    policy, log_probabilities = perceptron(3), []
    while True:
        log_probabilities.append(policy(rows(1024)).log_softmax(-1).sum())  # here


@deserves(LEAK)
def a_linear_probe_sums_over_a_loaded_data_set() -> None:
    data, probe, total = [rows(2048) / 255 for _ in range(100)], linear(), 0
    while True:
        for batch in data:
            total += probe(batch).softmax(-1).sum()  # here


@deserves(FITS)
def a_moving_average_of_the_weights() -> None:
    model = perceptron(30)
    average, optimiser = copy.deepcopy(model), torch.optim.AdamW(model.parameters())
    for _ in range(8):
        optimiser.zero_grad(), model(rows(3072)).mean().backward(), optimiser.step()
        for mean, each in zip(average.parameters(), model.parameters(), strict=True):
            mean.data = 0.99 * mean.data + 0.01 * each.data


@deserves(LEAK)
def features_are_worked_on_after_training() -> None:
    model, kept = perceptron(30), []
    for _ in range(5):
        model(rows(1024)).mean().backward()
    while True:
        kept.append(functional.normalize(rows(8192) - 1))  # here
