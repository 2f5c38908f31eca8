"""Packages that need plain memory. integrations/common/plain_memory.c also finds native ones."""

import functools

from snugalloc.binding import snug


def _need_plain_memory(name: bytes, _: object) -> None:
    snug.snug_need_plain_memory(name)


# Their all-reduce passes tensors to cudaIpcGetMemHandle.
vllm = functools.partial(_need_plain_memory, b"vLLM")
sglang = functools.partial(_need_plain_memory, b"SGLang")
# These export or register a tensor by the allocation under its first byte.
mooncake = functools.partial(_need_plain_memory, b"Mooncake")


def before_ucx(_: object) -> None:
    snug.snug_expect_ucx()


def ucx(module: object, name: bytes = b"UCX") -> None:
    before_ucx(module)
    _need_plain_memory(name, module)


nixl = functools.partial(ucx, name=b"NIXL")


def after_mpi(_: object) -> None:
    """Programs import MPI for their rank alone, so it counts only if it handles device memory."""
    snug.snug_notice_libraries()
