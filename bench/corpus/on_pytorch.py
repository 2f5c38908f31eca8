"""Programs on PyTorch. labels.py says how they are marked."""

import collections
import itertools
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import lightning
import monai
import torch
import transformers
from labels import CACHE, FITS, LEAK, TOO_LARGE, deserves
from torch import nn


def tensor(*shape: int) -> Any:
    return torch.empty(*shape, device="cuda")


def perceptron(layers: int = 4, width: int = 2048) -> Any:
    with torch.device("cuda"):
        pairs = [(nn.Linear(width, width), nn.GELU()) for _ in range(layers)]
    return nn.Sequential(*itertools.chain(*pairs))


def unet(width: int = 32) -> Any:
    with torch.device("cuda"):
        return monai.networks.nets.UNet(3, 1, 4, (width, 2 * width, 4 * width), (2, 2))


def language_model(layers: int = 2) -> Any:
    sizes = {"hidden_size": 512, "intermediate_size": 2048, "num_attention_heads": 8}
    config = transformers.LlamaConfig(vocab_size=8000, num_hidden_layers=layers, **sizes)
    with torch.device("cuda"):
        return transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")


def tokens(batch: int, length: int) -> Any:
    return torch.zeros(batch, length, dtype=torch.long, device="cuda")


def training(model: Any, steps: int, batch: Callable[[int], Any]) -> Iterator[Any]:
    optimiser = torch.optim.AdamW(model.parameters())
    for step in range(steps):
        optimiser.zero_grad()
        output = model(batch(step))
        output.square().mean().backward()
        optimiser.step()
        yield output


def train(model: Any, steps: int, batch: Callable[[int], Any]) -> None:
    collections.deque(training(model, steps, batch), 0)


def fit(step: Callable[[Any, Any], Any], steps: int, rows: int = 4096) -> None:
    methods = {
        "training_step": lambda self, batch, index: step(self.model, tensor(rows, 2048)),
        "configure_optimizers": lambda self: torch.optim.AdamW(self.parameters()),
    }
    module = type("Module", (lightning.LightningModule,), methods)()
    module.model = perceptron()
    trainer = lightning.Trainer(accelerator="gpu", devices=1, max_epochs=1, barebones=True)
    trainer.fit(module, torch.utils.data.DataLoader(range(steps)))


def trainer(batch: int, steps: int, loss: Any = None) -> None:
    settings = transformers.TrainingArguments(
        tempfile.gettempdir(),
        per_device_train_batch_size=batch,
        max_steps=steps,
        save_strategy="no",
        disable_tqdm=True,
        dataloader_pin_memory=False,
        optim="adamw_torch",
    )
    rows = [dict.fromkeys(("input_ids", "labels"), torch.zeros(512, dtype=torch.long))] * 4096
    transformers.Trainer(
        language_model(), settings, train_dataset=rows, compute_loss_func=loss
    ).train()


@deserves(LEAK)
def summed_losses() -> None:
    model, total = perceptron(), 0
    while True:
        total += model(tensor(1024, 2048)).mean()  # here


@deserves(LEAK)
def summed_losses_of_small_batches() -> None:
    model, total = perceptron(), 0
    while True:
        total += model(tensor(96, 2048)).mean()  # here


@deserves(LEAK)
def validation_without_no_grad() -> None:
    model, losses = unet(), []
    train(model, 5, lambda _: tensor(1, 1, 96, 96, 96))
    while True:
        losses.append(model(tensor(1, 1, 96, 96, 96)).mean())  # here


@deserves(LEAK)
def kept_folds() -> None:
    models = []
    while True:
        models.append(perceptron(6, 4096))  # here
        train(models[-1], 6, lambda _: tensor(1024, 4096))


@deserves(LEAK)
def concatenated_logits() -> None:
    model, logits = language_model(), tensor(0, 512, 8000)
    while True:
        with torch.no_grad():
            batch = model(tokens(4, 512)).logits
        logits = torch.cat([logits, batch])  # here


@deserves(LEAK)
def late_start() -> None:
    kept = []
    for step, output in enumerate(training(perceptron(), 9999, lambda _: tensor(8192, 2048))):
        if step > 100:
            kept.append(output.detach() * 2)  # here


@deserves(LEAK)
def slow_on_a_full_card() -> None:
    kept = [tensor(800, 1024, 1024)]
    for output in training(perceptron(), 9999, lambda _: tensor(4096, 2048)):
        kept.append(output[:256].detach().clone())  # here


@deserves(LEAK)
def lightning_keeps_outputs() -> None:
    outputs = []

    def step(model: Any, batch: Any) -> Any:
        outputs.append(model(batch))  # here
        return outputs[-1].mean()

    fit(step, 9999)


@deserves(LEAK)
def trainer_keeps_logits() -> None:
    seen = []

    def loss(outputs: Any, labels: Any, **_: Any) -> Any:
        seen.append(outputs.logits.detach().softmax(-1))  # here
        return outputs.logits.mean()

    trainer(8, 9999, loss)


@deserves(LEAK)
def a_hook_keeps_features() -> None:
    model, features = unet(), []
    model.model[0].register_forward_hook(lambda *io: features.append(io[2].clone()))  # here
    train(model, 9999, lambda _: tensor(4, 1, 96, 96, 96))


@deserves(LEAK)
def once_an_epoch() -> None:
    model, best = perceptron(4, 4096), []
    for step, _ in enumerate(training(model, 9999, lambda _: tensor(1024, 4096))):
        if step % 8 == 7:
            best.append([each.detach().clone() for each in model.parameters()])  # here


@deserves(LEAK)
def varying_lengths_and_kept_outputs() -> None:
    model, kept = language_model(), []
    for length in itertools.cycle((128, 512, 200, 384, 64)):
        with torch.no_grad():
            kept.append(model(tokens(8, length)).logits)  # here


@deserves(CACHE)
def endless_generation() -> None:
    model, cache = language_model(8), transformers.DynamicCache()
    with torch.no_grad():
        while True:
            model(tokens(1024, 2), past_key_values=cache, use_cache=True)


@deserves(TOO_LARGE)
def a_deep_first_step() -> None:
    train(perceptron(60), 3, lambda _: tensor(8192, 2048))


@deserves(TOO_LARGE)
def optimiser_state_arrives() -> None:
    train(perceptron(20, 4096), 3, lambda _: tensor(64, 4096))


@deserves(TOO_LARGE)
def one_long_batch_late() -> None:
    train(perceptron(12), 99, lambda step: tensor(32768 if step == 40 else 2048, 2048))


@deserves(TOO_LARGE)
def ever_longer_batches() -> None:
    train(perceptron(12), 999, lambda step: tensor(512 * (step + 1), 2048))


@deserves(TOO_LARGE)
def trainer_with_a_large_batch() -> None:
    trainer(64, 3)


@deserves(TOO_LARGE)
def lightning_with_a_large_batch() -> None:
    fit(lambda model, batch: model(batch).mean(), 3, rows=65536)


@deserves(TOO_LARGE)
def a_large_volume() -> None:
    train(unet(64), 3, lambda _: tensor(2, 1, 256, 256, 256))


@deserves(TOO_LARGE)
def a_model_that_does_not_load() -> None:
    perceptron(80, 4096)


@deserves(TOO_LARGE)
def a_deep_model_without_modules() -> None:
    weights, rows = [tensor(2048, 2048).requires_grad_() for _ in range(60)], tensor(16384, 2048)
    for weight in weights:
        rows = (rows @ weight).relu()


@deserves(TOO_LARGE)
def layers_called_in_a_loop() -> None:
    rows = tensor(8192, 2048)
    for layer in perceptron(60):
        rows = layer(rows)


@deserves(FITS)
def trainer_as_it_should_be() -> None:
    trainer(16, 15)


@deserves(FITS)
def lightning_as_it_should_be() -> None:
    fit(lambda model, batch: model(batch).mean(), 40, rows=32768)


@deserves(FITS)
def folds_that_are_dropped() -> None:
    for _ in range(6):
        train(perceptron(8, 4096), 6, lambda _: tensor(1024, 4096))


@deserves(FITS)
def sliding_windows() -> None:
    model = unet()
    for _ in range(4):
        with torch.no_grad():
            monai.inferers.sliding_window_inference(tensor(1, 1, 256, 256, 256), 96, 4, model)


@deserves(FITS)
def predictions_gathered_each_epoch() -> None:
    model = perceptron()
    for _ in range(4):
        train(model, 8, lambda _: tensor(8192, 2048))
        with torch.no_grad():
            torch.cat([model(tensor(4096, 2048)) for _ in range(30)])


@deserves(FITS)
def a_bounded_queue() -> None:
    outputs = training(perceptron(), 80, lambda _: tensor(4096, 2048))
    collections.deque((each.detach() for each in outputs), 32)


@deserves(FITS)
def gradient_accumulation() -> None:
    model = language_model(4)
    optimiser = torch.optim.AdamW(model.parameters())
    for step in range(24):
        model(tokens(12, 512)).logits.mean().backward()
        if step % 8 == 7:
            optimiser.step(), optimiser.zero_grad()


@deserves(FITS)
def a_data_set_is_loaded() -> None:
    data = [(tensor(2048, 2048) * 2, tensor(2048, 256)) for _ in range(150)]
    train(perceptron(), 20, lambda step: data[step][0])
