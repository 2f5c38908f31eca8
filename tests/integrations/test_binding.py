"""snugalloc.binding says what the headers say. The compiler is the judge."""

import ctypes
import subprocess

import pytest
from snugalloc import binding

# Types agree if a call passes them alike, and pointers if they point to the same structure.
PRELUDE = """
#include <cstddef>
#include <type_traits>
template <class T> struct Shape { using type = T; };
template <class T> using Of = typename Shape<T>::type;
template <class T> using Plain = std::conditional_t<std::is_enum_v<T>, int, T>;
template <class T> struct Shape<T *> { using type = Of<std::remove_const_t<T>> *; };
template <class R, class... P> struct Shape<R (*)(P...)> { using type = void *; };
template <class R, class... P> struct Shape<R(P...)> {
    using type = Of<Plain<R>>(Of<Plain<P>>...);
};
#define SAME(ours, ...) static_assert(std::is_same_v<Of<Plain<decltype(ours)>>, Of<__VA_ARGS__>>);
"""
HEADERS = ["common/common.h", "pytorch/prepare.h", "shim/shim.h"]
STRUCTURES = {
    binding.Option: "snug_option",
    binding.PythonLayout: "snug_python_layout",
    binding.Stats: "snug_stats",
    binding.PauseResult: "snug_pause_result",
    binding.FrameworkAllocator: "snug_framework_allocator",
}
ENUMS = {
    binding.Status: "SNUG_ERROR_",
    binding.Account: "SNUG_ACCOUNT_",
    binding.Role: "SNUG_ROLE_",
}
TYPES = {
    None: "void",
    ctypes.c_bool: "bool",
    ctypes.c_int: "int",
    ctypes.c_uint64: "uint64_t",
    ctypes.c_char_p: "char *",
    ctypes.c_void_p: "void *",
    **STRUCTURES,
}


def spelled(kind):
    return TYPES.get(kind) or f"{spelled(kind._type_)} *"


def claims():
    yield f"static_assert(SNUG_NO_LIMIT == {binding.NO_LIMIT}u);"
    for members, prefix in ENUMS.items():
        for member in members:
            yield f"static_assert({prefix}{member.name} == {member.value});"
    for structure, name in STRUCTURES.items():
        for field, kind in structure._fields_:
            yield f"static_assert(offsetof({name}, {field}) == {getattr(structure, field).offset});"
            yield f"SAME({name}::{field}, {spelled(kind)})"
    calls = {**binding.CALLS, **binding.SHIM_CALLS, **binding.PYTORCH_CLASS_CALLS}
    calls |= binding.PYTORCH_MOVER_CALLS
    for name, (result, *parameters) in calls.items():
        yield f"SAME({name}, {spelled(result)}({', '.join(map(spelled, parameters))}))"


@pytest.fixture
def complaints(root):
    def about(lines):
        headers = [
            *sorted(root.glob("include/*.h")),
            *(root / "integrations" / each for each in HEADERS),
        ]
        command = ["c++", "-std=c++17", "-fsyntax-only", f"-I{root}/include", "-xc++", "-"]
        source = "\n".join([*(f'#include "{each}"' for each in headers), PRELUDE, *lines])
        return subprocess.run(command, input=source, text=True, capture_output=True).stderr

    return about


def test_the_binding_agrees_with_the_headers(complaints):
    defined = {each for each in vars(binding).values() if isinstance(each, type)}
    assert {each for each in defined if each.__module__ == binding.__name__} == {
        *STRUCTURES,
        *ENUMS,
    }
    assert complaints(claims()) == ""


def test_a_wrong_signature_would_be_noticed(complaints):
    assert "static assertion failed" in complaints(["SAME(snug_trim, int(int, int))"])
