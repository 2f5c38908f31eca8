"""Programs on Keras in eager mode, on the backend that KERAS_BACKEND names: tensorflow or torch.

labels.py says how they are marked.
"""

import itertools
from typing import Any

import keras
import numpy
from keras import layers, ops
from labels import FITS, LEAK, TOO_LARGE, deserves


def rows(*shape: int) -> Any:
    return ops.ones(shape)


def dense_layers(depth: int, width: int = 2048) -> list[Any]:
    return [layers.Dense(width, activation="relu") for _ in range(depth)]


def perceptron(depth: int, width: int = 2048) -> Any:
    return keras.Sequential([keras.Input((width,)), *dense_layers(depth, width)])


def encoder(depth: int, width: int = 512) -> Any:
    inputs = hidden = keras.Input((None, width))
    for _ in range(depth):
        attended = layers.MultiHeadAttention(width // 64, 64)(hidden, hidden)
        hidden = layers.LayerNormalization()(hidden + attended)
        expanded = layers.Dense(4 * width, activation="relu")(hidden)
        hidden = layers.LayerNormalization()(hidden + layers.Dense(width)(expanded))
    return keras.Model(inputs, hidden)


class Residual(keras.Model):  # type: ignore[misc]
    def __init__(self, depth: int) -> None:
        super().__init__()
        self.blocks = dense_layers(depth)

    def call(self, hidden: Any) -> Any:
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return hidden


def step(model: Any, optimiser: Any, batch: Any) -> Any:
    if keras.backend.backend() == "torch":
        model.zero_grad()
        output = model(batch, training=True)
        output.mean().backward()
        gradients = [each.value.grad for each in model.trainable_weights]
    else:
        import tensorflow

        with tensorflow.GradientTape() as tape:
            output = model(batch, training=True)
            loss = ops.mean(output)
        gradients = tape.gradient(loss, model.trainable_weights)
    optimiser.apply(gradients, model.trainable_weights)
    return ops.stop_gradient(output)


def train(model: Any, steps: int, *shape: int) -> None:
    optimiser = keras.optimizers.SGD(momentum=0.9)
    for _ in range(steps):
        step(model, optimiser, rows(*shape))


def fit(model: Any, batch: int, steps: int, *callbacks: Any) -> None:
    model.compile("sgd", keras.losses.MeanSquaredError("sum"), run_eagerly=True, jit_compile=False)
    batches = itertools.repeat((numpy.zeros((batch, 2048), "float32"),) * 2)
    model.fit((each for each in batches), steps_per_epoch=steps, callbacks=callbacks, verbose=0)


@deserves(TOO_LARGE)
def a_deep_first_step() -> None:
    train(perceptron(60), 3, 16384, 2048)


@deserves(LEAK)
def kept_predictions() -> None:
    model, kept = perceptron(4), []
    while True:
        kept.append(model(rows(8192, 2048)))  # here


@deserves(FITS)
def a_deep_model_that_just_fits() -> None:
    train(perceptron(24), 4, 5120, 2048)


@deserves(TOO_LARGE)
def a_subclass_that_builds_as_it_goes() -> None:
    train(Residual(60), 3, 8192, 2048)


@deserves(LEAK)
def kept_folds() -> None:
    models = []
    while True:
        models.append(perceptron(6, 4096))  # here
        train(models[-1], 4, 512, 4096)


@deserves(TOO_LARGE)
def a_transformer_with_long_sentences() -> None:
    train(encoder(12), 3, 32, 512, 512)


@deserves(TOO_LARGE)
def inference_through_a_deep_graph() -> None:
    perceptron(60)(rows(16384, 2048))


@deserves(FITS)
def fit_as_it_should_be() -> None:
    fit(perceptron(16), 6144, 5)


@deserves(LEAK)
def a_callback_keeps_predictions() -> None:
    model, seen = perceptron(3), []

    def note(*_: Any, **__: Any) -> None:
        seen.append(model(rows(8192, 2048)))  # here

    fit(model, 512, 9999, keras.callbacks.LambdaCallback(on_train_batch_end=note))


@deserves(LEAK)
def training_keeps_its_outputs() -> None:
    model, optimiser, kept = Residual(4), keras.optimizers.SGD(), []
    while True:
        kept.append(ops.softmax(step(model, optimiser, rows(8192, 2048))))  # here


@deserves(FITS)
def a_transformer_that_just_fits() -> None:
    train(encoder(6), 3, 6, 512, 512)


@deserves(TOO_LARGE)
def fit_with_a_large_batch() -> None:
    fit(perceptron(40), 16384, 3)
