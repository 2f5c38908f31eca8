"""Saved activations move to the host and back, and the program sees no difference.

Each case runs once with room to spare and once under a cap, and must give the same bytes.
"""

import contextlib
import ctypes
import functools
import gc
import hashlib
import os
import random
import threading
import weakref

import gauges
import snugalloc
import torch
from snugalloc import binding
from torch import nn
from torch.utils.checkpoint import checkpoint

ROWS, WIDTH, DEPTH = 4096, 32, 20  # an activation is 512 KiB, and the model saves 20 MiB
ROOM = 14 * gauges.MIB
DEVICES = range(int(os.environ.get("SIMGPU_DEVICES", "1")))
STEPS = 3  # one without a plan, one that follows it, and one more


def moved(device=0):
    return binding.snug.snug_moved_bytes(device)


def digest(*tensors):
    return [hashlib.sha256(each.detach().cpu().numpy().tobytes()).hexdigest() for each in tensors]


class Layer(nn.Linear):
    def __init__(self):
        super().__init__(WIDTH, WIDTH, device="cuda")

    def forward(self, x):
        return super().forward(x).sin().tanh()


def model():
    return nn.Sequential(*(Layer() for _ in range(DEPTH)))


def batch(rows=ROWS):
    return torch.randn(rows, WIDTH, device="cuda")


def gradients(net):
    """They stay on the device, since reading them would wait for it and so hide races."""
    found = torch.cat([each.grad.flatten() for each in net.parameters() if each.grad is not None])
    net.zero_grad()
    return found


def steps(net, forward=None):
    results = []
    for _ in range(STEPS):
        (forward or net)(batch()).sum().backward()
        results.append(gradients(net))
    return digest(*results)


def nodes(output, name):
    """The nodes of that name on the path from the input, oldest first."""
    node, found = output.grad_fn, []
    while node:
        found += [node] * (node.name() == name)
        node = next(
            (
                each
                for each, _ in node.next_functions
                if each and each.name()[:2] in ("Ta", "Si", "Ad")
            ),
            None,
        )
    return found[::-1]


def is_on_host(address):
    kind, memory_type, host = ctypes.c_uint(), 2, 1
    ask = gauges.driver().cuPointerGetAttribute
    assert ask(ctypes.byref(kind), memory_type, ctypes.c_uint64(address)) == 0
    return kind.value == host


def read(address, like):
    """As a kernel that PyTorch knows nothing of would."""
    copy = torch.empty_like(like)
    arguments = map(ctypes.c_uint64, (copy.data_ptr(), address, copy.nbytes, 0))
    assert gauges.driver().cuMemcpyAsync(*arguments) == 0
    return copy


def mispredicted():
    """Shapes and depths change at random, graphs are dropped, and some are used oldest first."""
    net, draw, results = model(), random.Random(1), []
    for step in range(8):
        losses = [
            net[: draw.choice((6, 14, DEPTH))](batch(draw.choice((512, 3000, ROWS)))).sum()
            for _ in range(2)
        ]
        for loss in losses[step % 2 :]:
            loss.backward()
        results.append(gradients(net))
    return digest(*results)


def changed_in_place():
    net = model()
    steps(net)
    output = net(batch())
    with torch.no_grad():
        nodes(output, "SinBackward0")[1]._saved_self.add_(1)
    try:
        output.sum().backward()
    except RuntimeError as error:
        assert "modified by an inplace operation" in str(error)
        return str(error)
    raise AssertionError("the change went unnoticed")


def looked_at():
    """Python reads saved tensors wherever they are, and writes to them behind autograd's back."""
    net, results = model(), []
    steps(net)
    x = batch()
    for index, layer in enumerate(net):
        x = layer(x)
        for node in nodes(x, "SinBackward0")[index % 2 :: 3]:
            results.append(read(node._saved_self.data_ptr(), x[:1]))
        for node in nodes(x, "TanhBackward0")[index % 3 :: 3]:
            if gauges.SIMULATED:  # a write that no operator announces, and that races with nothing
                value, address = ctypes.c_float(index / 100), node._saved_result.data_ptr()
                gauges.driver().simgpu_write(
                    ctypes.c_uint64(address + 4 * index), ctypes.byref(value), 4
                )
        if index % 4 == 0:
            nodes(x, "TanhBackward0")[index // 2]._saved_result.data.mul_(0.5)
    x.sum().backward()
    return digest(gradients(net), *results)


def still_held():
    """Each way to hold an activation keeps it in its place."""
    holders = (
        lambda x: x,
        lambda x: x[1:],
        torch.Tensor.detach,
        torch.Tensor.untyped_storage,
        torch.utils.dlpack.to_dlpack,
        lambda x: torch.from_dlpack(x.detach()),
    )
    net, results = model(), []
    for _ in range(STEPS):
        x, held = batch(), []
        for layer, hold in zip(net, holders, strict=False):
            x = layer(x)
            held.append((hold(x), x.data_ptr()))
        output = net[len(holders) :](x)
        now = [node._saved_result.data_ptr() for node in nodes(output, "TanhBackward0")]
        assert now[: len(held)] == [address for _, address in held]
        results += [read(address, x[:64]) for _, address in held]
        output.sum().backward()
        results.append(gradients(net))
    return digest(*results)


def identities():
    """A saved tensor's Python object, with what has been put on it, outlasts a move."""
    net = model()
    x = net[0](batch())
    x.label = "kept"
    x = net[1:](x)
    saved = nodes(x, "AddmmBackward0")[1]._saved_mat1
    return saved.label, saved._version, digest(saved)


class KeepsAnAddress(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        context.address = x.data_ptr()
        return x * x

    @staticmethod
    def backward(context, gradient):
        return 2 * gradient * read(context.address, gradient.contiguous())


def custom_functions():
    net = model()
    return steps(net, lambda x: net[2:](KeepsAnAddress.apply(net[:2](x))))


def views():
    def forward(x):
        for layer in net:
            left, right = layer(x).clone().chunk(2, 1)
            x = torch.cat([left.t().cos().t(), right * left], 1)
            x[:, :4].tanh_()
        return x

    net = model()[:8]
    return steps(net, forward)


def retained():
    net, results = model(), []
    for _ in range(2):
        loss = net(batch()).sum()
        for keep in (True, True, False):
            loss.backward(retain_graph=keep)
            results.append(gradients(net))
    return digest(*results)


def double_backward():
    def forward(x):
        (slope,) = torch.autograd.grad(net(x.requires_grad_()).sum(), x, create_graph=True)
        return slope.square()

    net = model()[:10]
    return steps(net, forward)


def functional():
    net = model()

    def loss(parameters, x):
        return torch.func.functional_call(net, parameters, (x,)).sum()

    def forward(x):
        x = net(x)
        parameters = {name: each.detach() for name, each in net.named_parameters()}
        by_sample = torch.func.vmap(torch.func.grad(loss), (None, 0))(parameters, batch(2))
        return (
            x.sum()
            * by_sample["0.weight"].sum()
            * torch.func.grad(loss)(parameters, batch())["0.bias"]
        )

    return steps(net, forward)


def own_hooks():
    net, calls = model(), []

    def note(kind, tensor):
        calls.append((kind, tuple(tensor.shape)))
        return tensor.detach()

    hooks = functools.partial(note, "pack"), functools.partial(note, "unpack")

    def forward(x):
        x = net[:8](x)
        with torch.autograd.graph.saved_tensors_hooks(*hooks):
            x = net[8:10](x)
        x = net[10:](x)
        nodes(x, "SinBackward0")[0]._raw_saved_self.register_hooks(*hooks)
        return x

    return steps(net, forward), calls


def checkpointed():
    def forward(x):
        x = checkpoint(net[:2], net(x), use_reentrant=False)
        return net[4:8](checkpoint(net[2:4], x, use_reentrant=True))

    net = model()
    return steps(net, forward)


def other_streams():
    """Activations are made on one stream and used on another, with no recorded use."""

    def forward(x):
        for index, layer in enumerate(net):
            stream = streams[index // 3 % 2]
            stream.wait_stream(streams[1 - index // 3 % 2])
            with torch.cuda.stream(stream):
                x = layer(x)
        streams[0].wait_stream(streams[1])
        return x

    net, streams = model(), (torch.cuda.current_stream(), torch.cuda.Stream())
    return steps(net, forward)


def threads():
    def train(net, x, results):
        for _ in range(STEPS):
            net(x).sum().backward()
            results.append(gradients(net))

    jobs = [(model(), batch(), []) for _ in range(2)]
    running = [threading.Thread(target=train, args=job) for job in jobs]
    for act in (threading.Thread.start, threading.Thread.join):
        for thread in running:
            act(thread)
    assert all(len(results) == STEPS for *_, results in jobs)
    return [digest(*results) for *_, results in jobs]


def captured():
    """A graph is captured within a step, and has the address of an activation built in."""
    net, graph, side = model(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    steps(net)
    x = net[:4](batch())
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side), torch.no_grad():
        graph.capture_begin()
        doubled = x[:64] * 2
        graph.capture_end()
    x = net(x)
    graph.replay()
    x.sum().backward()
    return digest(doubled, gradients(net))


def paused():
    """The card is given back with activations away, on their way out, and on their way back."""

    def pause(*_):
        assert not snugalloc.pause().stayed and not gauges.stats().held
        # Operators on the CPU call the mover too, and a graph may be dropped meanwhile.
        before = moved()
        torch.ones(8, requires_grad=True).sin().cos()
        assert moved() == before
        dropped.clear()
        snugalloc.resume()

    def forward(x):
        for index, layer in enumerate(net):
            x = layer(x)
            if index == 0:
                dropped.append(x.cos().sin())
            if index in (4, 13):
                pause()
                x.register_hook(pause)
        return x

    net, dropped = model(), []
    return steps(net, forward)


def split_between_gpus():
    """The layers change GPUs twice, so that backward's two threads take turns."""

    def forward(x):
        for layer in net:
            x = layer(x.to(layer.weight.device))
        return x

    net, results = nn.Sequential(*model(), *model()), []
    net[DEPTH // 2 : DEPTH // 2 + DEPTH].to("cuda:1")
    for _ in range(STEPS):
        loss = forward(batch()).sum()
        snugalloc.pause(), snugalloc.resume()
        loss.backward()
        results += [each.grad for each in net.parameters()]
        net.zero_grad()
    return digest(*results)


def a_replica_on_each_gpu():
    """One backward pass runs on both at once."""
    nets, results = (model(), model().to("cuda:1")), []
    for _ in range(STEPS):
        x = batch()
        (nets[0](x).sum() + nets[1](x.to("cuda:1")).sum().to("cuda:0")).backward()
        results += map(gradients, nets)
    return digest(*results)


def compiled():
    net = model()
    middle = torch.compile(net[10], backend="aot_eager")
    return steps(net, lambda x: net[11:](middle(net[:10](x))))


def data_parallel():
    return steps(nn.parallel.DistributedDataParallel(model()))


def sharded():
    from torch.distributed.fsdp import fully_shard

    net = model()
    for module in (net[3], net[12], net):
        fully_shard(module)
    for _ in range(STEPS):
        net(batch()).sum().backward()
    return digest(*(each.grad.to_local() for each in net.parameters()))


@contextlib.contextmanager
def capped():
    gc.collect()
    torch.cuda.empty_cache()
    for device in DEVICES:
        binding.check(binding.snug.snug_set_limit(device, gauges.stats(device).held + ROOM))
    yield
    for device in DEVICES:
        binding.check(binding.snug.snug_set_limit(device, binding.NO_LIMIT))


def compare(*cases):
    def run(case):
        torch.manual_seed(0)
        return case()

    expected = [run(case) for case in cases]
    assert not moved()
    for case, answer in zip(cases, expected, strict=True):
        before = [moved(device) for device in DEVICES]
        with capped():
            assert run(case) == answer, case.__name__
        for device in DEVICES:
            assert moved(device) > before[device], f"nothing moved in {case.__name__}"


def core_cases():
    compare(looked_at, mispredicted, changed_in_place, still_held, identities, views, other_streams)
    nothing_is_kept_alive()


def further_cases():
    compare(
        custom_functions,
        retained,
        double_backward,
        functional,
        own_hooks,
        checkpointed,
        threads,
        captured,
        paused,
    )


def two_gpus():
    compare(split_between_gpus, a_replica_on_each_gpu)


def wrapped_cases():
    rank = {"rank": 0, "world_size": 1, "store": torch.distributed.HashStore()}
    torch.distributed.init_process_group("nccl", **rank)
    compare(compiled, data_parallel, sharded)
    torch.distributed.destroy_process_group()


def nothing_is_kept_alive():
    net = model()
    steps(net)
    with capped():
        before = torch.cuda.memory_allocated()
        steps(net)
        x = net[0](batch())
        first = weakref.ref(x)
        x = net[1:](x)
        assert is_on_host(nodes(x, "SinBackward0")[0]._saved_self.data_ptr())
        del x
        assert first() is None
        for _ in range(8):  # copies that were under way go at one of the next operators
            batch(1)
        assert torch.cuda.memory_allocated() == before


def only_what_must():
    """Nothing is loaded for a job that fits, and a large batch slows no other."""

    def bytes_of(rows):
        before = moved(), gauges.stats().host_allocated
        net(batch(rows)).sum().backward()
        return moved() - before[0], gauges.stats().host_allocated - before[1]

    def is_loaded():
        with open("/proc/self/maps") as maps:
            return len({line.split()[-1] for line in maps if "/snug/pytorch/" in line}) > 1

    net = model()
    steps(net)
    with capped():
        assert bytes_of(ROWS // 4) == (0, 0) and not is_loaded()
        for _ in range(2):
            assert bytes_of(ROWS)[0] and is_loaded()
            assert [bytes_of(ROWS // 4) for _ in range(6)] == [(0, 0)] * 6
        warm = [bytes_of(ROWS) for _ in range(4)][-1]
        held = gauges.stats().host_held
        assert bytes_of(ROWS) == warm and gauges.stats().host_held == held
        # Of the 20 MiB that are saved, about 12 have room. No kernel works on the host.
        assert warm[0] <= 11 * gauges.MIB and warm[1] <= warm[0] + gauges.MIB, warm
    assert held <= int(os.environ["SNUG_OVERFLOW"].removesuffix("MiB")) * gauges.MIB
