"""Programs on plain TensorFlow and JAX. labels.py says how they are marked.

JAX raises a failure only when a result is waited for.
"""

from typing import Any

import jax
import jax.numpy as jnp
import tensorflow as tf
from labels import FITS, LEAK, OUTSIZED, TOO_LARGE, deserves


def variables(count: int) -> list[Any]:
    return [tf.Variable(tf.ones((2048, 2048)) * 0.02) for _ in range(count)]


def tape_step(layers: list[Any], rows: int) -> Any:
    hidden = tf.ones((rows, 2048))
    with tf.GradientTape() as tape:
        for weight in layers:
            hidden = tf.nn.relu(hidden @ weight)
        loss = tf.reduce_mean(hidden)
    for weight, gradient in zip(layers, tape.gradient(loss, layers), strict=True):
        weight.assign_sub(0.1 * gradient)
    return hidden


def arrays(count: int) -> list[Any]:
    return [jnp.ones((2048, 2048)) * 0.02 for _ in range(count)]


def forward(layers: list[Any], hidden: Any) -> Any:
    for weight in layers:
        hidden = jnp.tanh(hidden @ weight)
    return hidden


def descend(layers: list[Any], batch: Any) -> list[Any]:
    slopes = jax.grad(lambda layers: forward(layers, batch).mean())(layers)
    return [weight - 0.1 * slope for weight, slope in zip(layers, slopes, strict=True)]


@deserves(TOO_LARGE)
def a_deep_tape() -> None:
    tape_step(variables(60), 8192)


@deserves(TOO_LARGE)
def a_deep_gradient_without_jit() -> None:
    descend(arrays(60), jnp.ones((8192, 2048)))


@deserves(FITS)
def a_tape_that_just_fits() -> None:
    layers = variables(30)
    for _ in range(5):
        tape_step(layers, 5120)


@deserves(LEAK)
def a_tape_loop_keeps_its_outputs() -> None:
    layers, kept = variables(6), []
    while True:
        kept.append(tf.nn.softmax(tape_step(layers, 8192)))  # here


@deserves(LEAK)
def jitted_predictions_are_kept() -> None:
    layers, predict, kept = arrays(4), jax.jit(forward), []
    while True:
        kept.append(predict(layers, jnp.ones((8192, 2048))).block_until_ready())  # here


@deserves(LEAK)
def every_steps_weights_are_kept() -> None:
    history, step = [arrays(4)], jax.jit(descend)
    while True:
        history.append(step(history[-1], jnp.ones((8192, 2048))))  # here
        jax.block_until_ready(history[-1])


@deserves(FITS)
def gradients_without_jit_that_just_fit() -> None:
    layers = arrays(30)
    for _ in range(5):
        layers = descend(layers, jnp.ones((4096, 2048)))


@deserves(OUTSIZED)
def a_jitted_step_with_a_long_batch() -> None:
    """XLA asks for all of a compiled function's temporaries at once."""
    layers, step = arrays(8), jax.jit(descend)
    for rows in (1024,) * 10 + (262144,):
        layers = step(layers, jnp.ones((rows, 2048)))
    jax.block_until_ready(layers)


@deserves(FITS)
def jitted_training() -> None:
    layers, step = arrays(8), jax.jit(descend)
    for _ in range(30):
        layers = step(layers, jnp.ones((16384, 2048)))
    jax.block_until_ready(layers)
