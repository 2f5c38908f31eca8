"""CuPy calls the CUDA runtime through cuda.bindings, which has its own copy linked in, out of
reach of preloading. This points those calls at the simulator's runtime."""

import ctypes


def connect():
    from cuda.bindings import cyruntime

    api, stand_in = ctypes.pythonapi, ctypes.CDLL("libsimruntime.so")
    api.PyCapsule_SetPointer.argtypes = [ctypes.py_object, ctypes.c_void_p]
    for name, capsule in cyruntime.__pyx_capi__.items():
        if hasattr(stand_in, name):
            api.PyCapsule_SetPointer(capsule, getattr(stand_in, name))
