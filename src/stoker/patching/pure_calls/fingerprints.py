"""A digest of a value's whole state, or None if some of that state can't be seen.

The standard pickler walks the containers, as it is several times quicker than a loop in Python.
Nothing is ever unpickled. Arrays are hashed by content each time: neither torch's version counter
nor a flag of NumPy's shows an edit through another view of the same memory.
"""

import enum
import pickle
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from PIL import Image
from xxhash import xxh3_128, xxh3_128_digest

from stoker.cache import values
from stoker.patching.pure_calls.classes import Unsure, is_plain, library_class, library_function
from stoker.patching.pure_calls.images import image_state

#: Gives a stand-in for a value's state, in values that can be fingerprinted. It may raise `Unsure`,
#: or return NotImplemented to leave the value to the usual rules.
Describe = Callable[[Any], Any]

#: Their `repr` says all.
_BY_REPR = (
    torch.dtype,
    torch.device,
    torch.Size,
    torch.layout,
    torch.memory_format,
    complex,
    range,
)
#: What every `nn.Module` has. Hooks are run around `forward`, and may be the user's.
_HOOKS = ("_forward_hooks", "_forward_pre_hooks")
_MODULE_BASICS = frozenset(vars(torch.nn.Module())) - {"training"}
_KNOWN_BASES = (enum.Enum, np.generic, np.dtype, Image.Image)
_NUMPY_FUNCTIONS = (np.ufunc, type(np.sum))


def fingerprint(value: Any, describe: Describe | None = None) -> bytes | None:
    """16 bytes, which differ if anything in the value does: types, strides and order too.

    It knows Python's containers, arrays, CPU tensors, Pillow images, and a library's classes,
    functions and objects. The user's own code, generators, files and native objects give None.
    `describe` is asked first about all that is not a built-in container, a number or text.
    """
    digest = xxh3_128()
    pickler = _Pickler(SimpleNamespace(write=digest.update), pickle.HIGHEST_PROTOCOL)
    pickler.fast, pickler.describe = True, describe  # With a memo, identities would count.
    try:
        pickler.dump(value)
    except (Unsure, ValueError, RecursionError):  # The last two are from a cycle.
        return None
    return digest.digest()


def state_of(instance: Any, without: tuple[str, ...] = ()) -> Any:
    """For a `describe`: an object's class and attributes, less those that change no result."""
    own = {name: value for name, value in vars(instance).items() if name not in without}
    return library_class(type(instance)), own


class _Pickler(pickle.Pickler):
    describe: Describe | None

    def reducer_override(self, value: Any) -> Any:
        if value is tuple:
            return NotImplemented
        state = self.describe(value) if self.describe else NotImplemented
        return tuple, (_state(value) if state is NotImplemented else state,)


def _state(value: Any) -> Any:
    kind: Any = type(value)
    if known := _BY_TYPE.get(kind):
        return known(value)
    if isinstance(value, type):
        return library_class(value)
    if isinstance(value, enum.Enum):
        return kind.__module__, kind.__qualname__, value.name, value.value
    if isinstance(value, np.generic | np.dtype):
        return _numpy_state(value)
    if isinstance(value, Image.Image):
        return image_state(value)
    if not is_plain(kind):
        raise Unsure
    return library_class(kind), own_state(value)


def has_rule(value: Any) -> bool:
    """Whether it is a value that is not known by its attributes."""
    return type(value) in _BY_TYPE or isinstance(value, _KNOWN_BASES)


def own_state(instance: Any) -> Any:
    """The attributes of an object whose class `is_plain`."""
    own = vars(instance)
    if not isinstance(instance, torch.nn.Module):
        return own
    if any(map(own.get, _HOOKS)) or any(map(_global_hooks, _HOOKS)):
        raise Unsure
    rest = {name: value for name, value in own.items() if name not in _MODULE_BASICS}
    return rest, own["_parameters"], own["_buffers"], own["_modules"]


def _global_hooks(name: str) -> Any:
    return getattr(torch.nn.modules.module, f"_global{name}", True)


def _numpy_state(value: Any) -> Any:
    dtype = value if isinstance(value, np.dtype) else value.dtype
    if dtype.kind in "OVT" and value is not dtype:
        raise Unsure
    return ("dtype", repr(dtype)) if value is dtype else ("scalar", dtype.str, value.tobytes())


def _array_state(array: Any) -> Any:
    if array.dtype.kind in "OVT":
        raise Unsure
    content = xxh3_128_digest(array.ravel("K").view(np.uint8))
    return "array", array.dtype.str, array.shape, array.strides, content


def _tensor_state(tensor: Any) -> Any:
    if not values.is_plain_tensor(tensor) or tensor.__dict__:
        raise Unsure
    content = tensor.numel() and xxh3_128_digest(values.bytes_of(values.without_gaps(tensor)))
    return "tensor", str(tensor.dtype), tuple(tensor.shape), tensor.stride(), content


def _builtin_state(function: Any) -> Any:
    """A built-in method, as `np.random.rand` is, has an object behind it."""
    if not isinstance(function.__self__, ModuleType | type | None):
        raise Unsure
    return "builtin", function.__module__, function.__qualname__


def _numpy_function_state(function: Any) -> Any:
    if vars(np).get(function.__name__, ...) is not function:
        raise Unsure
    return "numpy", function.__name__


_BY_TYPE: dict[type, Callable[[Any], Any]] = {
    np.ndarray: _array_state,
    torch.Tensor: _tensor_state,
    torch.nn.Parameter: _tensor_state,
    FunctionType: library_function,
    BuiltinFunctionType: _builtin_state,
    MethodType: lambda method: ("method", method.__func__, method.__self__),
    partial: lambda call: ("partial", call.func, call.args, call.keywords),
    OrderedDict: lambda items: ("ordered", list(items.items())),
    SimpleNamespace: lambda names: ("namespace", vars(names)),
    slice: lambda part: ("slice", part.start, part.stop, part.step),
    type(...): repr,
    **dict.fromkeys(_BY_REPR, repr),
    **dict.fromkeys(_NUMPY_FUNCTIONS, _numpy_function_state),
}
