"""With real values on the simulator, operators give what the CPU gives, and nothing shows how."""

import contextlib
import copy
import ctypes
import threading

import torch
import torch.distributed as distributed
from gauges import driver, raises
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

UNFENCED_STREAM = 1


def _agrees_with_the_cpu(function, *inputs):
    """`function` gives a list of tensors. What it does to its inputs counts too."""
    outcomes = []
    for device in ("cpu", "cuda"):
        moved = [copy.deepcopy(each).to(device) for each in inputs]
        results = function(*moved)
        assert all(each.device.type == device for each in results)
        state = [each.state_dict() if isinstance(each, nn.Module) else each for each in moved]
        outcomes.append([results, state])
    torch.testing.assert_close(*outcomes, rtol=0, atol=0, check_device=False)


def _network(*more):
    return nn.Sequential(nn.Linear(6, 16), nn.Tanh(), *more, nn.Linear(16, 1))


def _gradients(model, batch, forward=None):
    return list(torch.autograd.grad((forward or model)(batch).square().sum(), model.parameters()))


def layouts_and_arguments():
    def compute(x):
        version = x._version
        x[:, ::2].mul_(3)
        x[1:].copy_(x[0].double())
        torch._foreach_add_([x[:, 0], x[:, 1]], 1.5)
        grown = torch.empty(0, device=x.device)
        assert torch.add(x, x.t()[0, :1], out=grown) is grown
        numbers = torch.view_as_complex(x.view(4, 3, 2))
        return [
            grown,
            *x.sort(),
            x[x > 0],
            x[:0].sum(0),
            x % 2,
            torch.where(x > 0, x, 0.25),
            x.t().contiguous().bfloat16(),
            numbers.conj().t() @ numbers,
            torch.tril_indices(3, 3, device=x.device),
            torch.tensor(x._version - version, device=x.device),
        ]

    _agrees_with_the_cpu(compute, torch.randn(4, 6))


def gradients_and_statistics():
    def second_order(model, batch):
        batch.requires_grad_()
        (slope,) = torch.autograd.grad(model(batch).square().sum(), batch, create_graph=True)
        return list(torch.autograd.grad(slope.square().sum(), model[0].weight))

    def per_sample(model, batch):
        return [torch.func.vmap(torch.func.grad(lambda row: model(row).sum()))(batch)]

    _agrees_with_the_cpu(_gradients, _network(nn.BatchNorm1d(16)), torch.randn(5, 6))
    _agrees_with_the_cpu(second_order, _network(), torch.randn(5, 6))
    _agrees_with_the_cpu(per_sample, _network(), torch.randn(5, 6))


def an_operator_that_only_cuda_has():
    model, batch = _network(nn.RMSNorm(16)), torch.randn(5, 6)
    expected = _gradients(model, batch)
    torch.testing.assert_close(_gradients(model.cuda(), batch.cuda()), expected, check_device=False)


def wrappers_change_no_gradient():
    """Dropout makes checkpointing depend on the CUDA generator's state."""
    model, batch = _network(nn.Dropout()).cuda(), torch.randn(5, 6).cuda()

    def gradients(forward, hooks=contextlib.nullcontext, seed=1):
        torch.cuda.manual_seed(seed)
        model.zero_grad()
        with hooks():
            forward(batch).square().sum().backward()
        return torch.cat([each.grad.flatten() for each in model.parameters()])

    cpu_state, expected = torch.get_rng_state(), gradients(model)
    assert torch.equal(cpu_state, torch.get_rng_state())
    assert not torch.equal(expected, gradients(model, seed=2))
    assert torch.equal(expected, gradients(lambda x: checkpoint(model, x, use_reentrant=False)))
    assert torch.equal(expected, gradients(model, torch.autograd.graph.save_on_cpu))
    assert torch.equal(expected, gradients(torch.compile(model, backend="aot_eager")))
    distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
    assert torch.equal(expected, gradients(nn.parallel.DistributedDataParallel(model)))
    distributed.destroy_process_group()


def a_dispatch_mode_sees_only_the_programs_operators():
    seen = []

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
            seen.append(operator)
            return operator(*arguments, **(keywords or {}))

    x = torch.ones(3, device="cuda")
    with Watch():
        total = (x + x).sum()
    assert seen == [torch.ops.aten.add.Tensor, torch.ops.aten.sum.default] and total == 6


def a_new_thread_computes():
    x = torch.ones(3, device="cuda")
    thread = threading.Thread(target=x.add_, args=[1])
    thread.start()
    thread.join()
    assert x.tolist() == [2, 2, 2]


def a_graph_computes_when_it_is_replayed():
    x, graph = torch.ones(3, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        doubled, noise = x.add_(1) * 2, torch.rand_like(x)
    assert x.tolist() == [1, 1, 1]
    graph.replay()
    first_noise = noise.clone()
    graph.replay()
    assert doubled.tolist() == [6, 6, 6] and not torch.equal(noise, first_noise)


def a_kernel_that_computes_nothing_is_refused():
    module, kernel = ctypes.c_void_p(), ctypes.c_void_p()
    assert not driver().cuModuleLoad(ctypes.byref(module), b"")
    assert not driver().cuModuleGetFunction(ctypes.byref(kernel), module, b"any")
    assert driver().cuLaunchKernel(kernel, *[1] * 7, None, None, None) == 801  # not supported
    with raises(NotImplementedError, "_thnn_fused_gru_cell"):  # which only CUDA has
        nn.GRUCell(3, 3).cuda()(torch.ones(1, 3, device="cuda"))


def reads_and_writes_are_declared():
    """This goes last, since races no longer end the process."""
    x, side = torch.ones(3, device="cuda"), torch.cuda.Stream()
    torch.cuda.synchronize()
    driver().simgpu_count_violations()
    kept = [x + 1]
    with torch.cuda.stream(side):
        kept.append(x + 2)
        assert driver().simgpu_violations(UNFENCED_STREAM) == 0
        x.add_(1)
        assert driver().simgpu_violations(UNFENCED_STREAM) == 1
    kept.append(kept[1] + 1)
    assert driver().simgpu_violations(UNFENCED_STREAM) == 2


def everything():
    torch.manual_seed(0)
    layouts_and_arguments()
    gradients_and_statistics()
    an_operator_that_only_cuda_has()
    wrappers_change_no_gradient()
    a_dispatch_mode_sees_only_the_programs_operators()
    a_new_thread_computes()
    a_graph_computes_when_it_is_replayed()
    a_kernel_that_computes_nothing_is_refused()
    reads_and_writes_are_declared()
