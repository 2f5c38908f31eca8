"""JAX programs, which know nothing of snug beyond reading its figures."""

import gc

import jax
import jax.extend.backend
import jax.numpy as jnp
import numpy as np
import snugalloc
from gauges import GIB, MIB, SIMULATED, check_settings, device_bytes, held, raises, stats


def block(size, device=None):
    return jnp.zeros(size, jnp.uint8, device=device).block_until_ready()


def loss_of(weights, inputs, targets):
    hidden = jnp.tanh(inputs @ weights[0])
    return jnp.mean((hidden @ weights[1] - targets) ** 2)


@jax.jit
def step(weights, inputs, targets):
    loss, gradients = jax.value_and_grad(loss_of)(weights, inputs, targets)
    return [weight - 5 * slope for weight, slope in zip(weights, gradients, strict=True)], loss


def losses_on(device):
    random = np.random.default_rng(0)
    weights = [random.normal(0, 0.03, (1024, 1024)).astype("float32") for _ in range(2)]
    weights, losses = jax.device_put(weights, device), []
    for index in range(30):
        inputs = random.normal(size=(256 << index % 3, 1024)).astype("float32")
        weights, loss = step(weights, *jax.device_put((inputs, inputs / 2), device))
        losses.append(loss)
    return np.array(losses)


def train():
    (gpu, *_) = jax.devices("cuda")
    losses = losses_on(gpu)
    own = gpu.memory_stats()
    assert stats().peak_requested == own["peak_bytes_in_use"] > 16 * MIB, own
    assert own["bytes_limit"] == device_bytes()
    assert held() < own["peak_bytes_in_use"] + 128 * MIB
    if not SIMULATED:  # whose kernels compute nothing
        np.testing.assert_allclose(losses, losses_on(jax.devices("cpu")[0]), rtol=0.02)
        assert losses[-1] < losses[0]


def settings(at_start, cap):
    check_settings(block, Exception, "RESOURCE_EXHAUSTED", at_start, cap)
    assert abs(jax.devices()[0].memory_stats()["bytes_limit"] - cap * MIB) < MIB


def fraction_of_any_card(fraction):
    jax.devices()
    settings(0, round(device_bytes() * fraction / MIB))


def out_of_memory_and_on():
    kept = jax.device_put(np.arange(MIB, dtype=np.int32))
    with raises(Exception, "RESOURCE_EXHAUSTED"):
        block(GIB + MIB)
    block(GIB // 2)
    assert (np.asarray(kept) == np.arange(MIB)).all()


def deep_step_and_leak():
    def loss(weights, hidden):
        for weight in weights:
            hidden = jnp.tanh(hidden @ weight)
        report = snugalloc.report()
        assert "(activations)" in report and "activations 2." in report, report
        assert not [row for row in report.splitlines() if "grown" in row and "activations" in row]
        return hidden.sum()

    weights, kept = [jnp.ones((1024, 1024)) * 0.02 for _ in range(24)], []
    jax.block_until_ready(jax.grad(loss)(weights, jnp.ones((12288, 1024))))
    with raises(Exception, "RESOURCE_EXHAUSTED"):
        for _ in range(100):
            kept.append(jnp.tanh(jnp.ones((12288, 1024)) @ weights[0] * 2).block_until_ready())


def overflow():
    arrays = [jax.device_put(np.full(8 * MIB, index, np.int32)) for index in range(10)]
    assert all((np.asarray(array) == index).all() for index, array in enumerate(arrays))
    assert held() <= 128 * MIB


def second_client():
    block(64 * MIB)
    jax.extend.backend.clear_backends()
    gc.collect()
    kept = block(96 * MIB)
    assert stats().requested >= kept.nbytes
    assert held() < 200 * MIB


def two_devices():
    first, second, _unused = jax.devices()
    values = jax.device_put(np.arange(MIB, dtype=np.int32), first)
    assert held(0) and not held(1)
    moved = jax.device_put(values, second)
    assert (np.asarray(moved) == np.arange(MIB)).all()
    assert stats(1).requested == moved.nbytes and held(1) and not held(2)


def start():
    print(block(1024).devices())
