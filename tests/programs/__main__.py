"""Usage: python tests/programs MODULE.FUNCTION ROUTE

The route is pluggable, installed (snugalloc.install), or anything else to leave PyTorch as it is.
"""

import importlib
import sys
import time

import snugalloc
import torch

name, route = sys.argv[1:]
if route == "pluggable":
    snug = torch.cuda.memory.CUDAPluggableAllocator(
        snugalloc.library_path(), "snug_torch_malloc", "snug_torch_free"
    )
    torch.cuda.memory.change_current_allocator(snug)
if route == "installed":
    snugalloc.install()
assert torch.cuda.get_allocator_backend() == {"run": "snug", "installed": "snug"}.get(route, route)
module, function = name.split(".")
getattr(importlib.import_module(module), function)()
# PyTorch's autograd thread needs the GIL to drop its last task, and aborts the process, on any
# allocator, if Python is already shutting down.
time.sleep(0.2)
