"""TensorFlow programs, which know nothing of snug beyond reading its figures."""

import gc
import subprocess

import numpy as np
import snugalloc
import tensorflow as tf
from gauges import GIB, MIB, check_settings, fill, held, peak_held, raises, stats

EXHAUSTED = tf.errors.ResourceExhaustedError


def block(size, device=0):
    with tf.device(f"GPU:{device}"):
        return tf.fill([size // 4], 1.0)


def deep_steps():
    weights, hidden = (
        [tf.Variable(tf.ones((1024, 1024))) for _ in range(24)],
        tf.ones((24576, 1024)),
    )
    with tf.GradientTape():
        for weight in weights:
            hidden = tf.nn.relu(hidden @ weight)
        largest = snugalloc.report().partition("hold it:\n")[2].partition("\n")[0]
    assert "(activations)" in largest and "grown" not in largest, largest

    # A functional model keeps every layer's output until its call ends, with no tape too.
    layers = [tf.keras.layers.Dense(1024, activation="relu") for _ in range(48)]
    model = tf.keras.Sequential([tf.keras.Input((1024,)), *layers])
    with raises(EXHAUSTED):
        model(hidden)


def gpu():
    return tf.config.list_physical_devices("GPU")[0]


def fit(jit_compile="auto"):
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [
            tf.keras.Input((64, 64, 3)),
            layers.Conv2D(16, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Conv2D(32, 3, activation="relu"),
            layers.Flatten(),
            layers.Dense(128, activation="relu"),
            layers.Dense(10),
        ]
    )
    model.compile("adam", "mse", jit_compile=jit_compile)
    images, labels = np.ones((128, 64, 64, 3), "float32"), np.ones((128, 10), "float32")
    assert len(model.fit(images, labels, epochs=2, verbose=0).history["loss"]) == 2
    assert model.weights[0].value.device.endswith("GPU:0")


def peak_is_own_count():
    own = tf.config.experimental.get_memory_info("GPU:0")["peak"]
    assert stats().peak_requested == own > 40 * MIB, (stats().peak_requested, own)
    return own


def fit_without_xla():
    fit(jit_compile=False)
    peak_is_own_count()


def five_folds():
    after_each = []
    for _ in range(5):
        fit()
        peak = peak_is_own_count()
        tf.keras.backend.clear_session()
        gc.collect()
        after_each.append(held())
        print("peak", peak, "live", stats().requested, "held", held())
    assert after_each[4] <= after_each[0], after_each
    assert peak_held() < 1.25 * peak


def settings(at_start, cap):
    check_settings(block, EXHAUSTED, "", at_start, cap)
    assert tf.config.experimental.get_memory_info("GPU:0")["current"] == stats().requested
    child = subprocess.run(["env"], capture_output=True, text=True, check=True).stdout
    assert "TF_GPU_ALLOCATOR" not in child


def memory_growth(enable, at_start, cap):
    tf.config.experimental.set_memory_growth(gpu(), enable)
    settings(at_start, cap)


def set_limits(limits):
    logical = [tf.config.LogicalDeviceConfiguration(memory_limit=limit) for limit in limits]
    tf.config.set_logical_device_configuration(gpu(), logical)


def memory_limit(limit, at_start):
    set_limits([limit])
    settings(at_start, limit)


def logical_devices(limits, caps):
    set_limits(limits)
    kept = []
    for device, cap in enumerate(caps):
        kept.append(fill(lambda size, device=device: block(size, device), EXHAUSTED))
        assert cap - 32 <= 32 * len(kept[-1]) <= cap, (device, len(kept[-1]))
    assert (sum(caps) - 32 * len(caps)) * MIB <= peak_held() <= sum(caps) * MIB


def session_fraction(fraction, cap):
    v1 = tf.compat.v1
    v1.disable_eager_execution()
    options = v1.GPUOptions(per_process_gpu_memory_fraction=fraction)
    size = v1.placeholder(tf.int32, [])
    with tf.device("GPU:0"):
        filled = tf.fill([size * (MIB // 4)], 1.0)
    with v1.Session(config=v1.ConfigProto(gpu_options=options)) as session:
        session.run(filled, {size: 1})
        assert 0 < held() < 8 * MIB
        with raises(EXHAUSTED):
            session.run(filled, {size: cap + 8})
        session.run(filled, {size: cap - 8})
    assert (cap - 8) * MIB <= peak_held() <= cap * MIB


def devices_created_by(route):
    from tensorflow.python.grappler.cluster import Cluster

    routes = {
        "listing": tf.test.gpu_device_name,
        "server": tf.distribute.Server.create_local_server,
        "cluster": Cluster,
    }
    assert routes[route]()
    kept = block(64 * MIB)
    assert 64 * MIB <= stats().requested <= held() < 80 * MIB, kept


def two_devices():
    values = np.arange(MIB, dtype="float32")
    with tf.device("GPU:0"):
        first = tf.identity(values)
    assert held(0) and not held(1)
    with tf.device("GPU:1"):
        second = tf.identity(first)
    assert (second.numpy() == values).all()
    assert stats(1).requested >= values.nbytes and not held(2)


def beside_pytorch():
    """Under SNUG_LIMIT=1GiB."""
    import torch

    def tensor(size):
        return torch.empty(size, dtype=torch.uint8, device="cuda")

    set_limits([768])
    theirs = block(700 * MIB)
    with raises(torch.OutOfMemoryError):
        tensor(400 * MIB)
    del theirs
    ours = tensor(900 * MIB)
    with raises(EXHAUSTED):
        block(400 * MIB)
    del ours
    block(700 * MIB)
    assert 900 * MIB <= peak_held() <= GIB


def start():
    print(tf.fill([4], 1.0).device)


def unified_session():
    options = tf.compat.v1.GPUOptions(per_process_gpu_memory_fraction=2)
    tf.compat.v1.Session(config=tf.compat.v1.ConfigProto(gpu_options=options))
