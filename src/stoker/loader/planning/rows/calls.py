"""The pure functions, methods and attributes that stoker knows, by what they do to a sample."""

import operator
import os
import pathlib
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch

from stoker.columns import arrays
from stoker.columns.operations import binary, is_plain, require_data
from stoker.columns.values import (
    ARRAYS,
    NUMBERS,
    NUMPY_NUMBERS,
    PATHS,
    Column,
    Dense,
    Index,
    Items,
    as_index,
    as_int64,
    each,
    example_of,
    folded,
    varies,
)
from stoker.fallback import Fallback, NotKnown
from stoker.reading import Rows

#: Takes a column, and the operation as a function of one sample's value.
Rule = Callable[[Any, Callable[[Any], Any]], Any]


def _same_for_all(column: Dense, operation: Callable[[Any], Any]) -> Any:
    if column.stacked:
        raise NotKnown("it asks for the shape of arrays that may differ")
    return operation(column.example)


def _number(column: Dense, operation: Callable[[Any], Any]) -> Column:
    example = operation(column.example)
    kind = type(example)
    if kind not in NUMBERS:
        raise NotKnown("it turns an array into a list")
    return Items((column,), example, lambda r: list(map(kind, column.read(r).ravel().tolist())))


def _table(*groups: tuple[Rule, str]) -> dict[str, Rule]:
    return {name: rule for rule, names in groups for name in names.split()}


_ARRAY_METHODS = _table(
    (arrays.converted, "float double half bfloat16 long int short byte bool to type astype"),
    (arrays.converted, "clone copy detach contiguous numpy cpu"),
    (arrays.reshaped, "reshape view flatten ravel squeeze unsqueeze"),
    (arrays.permuted, "permute transpose t swapaxes movedim"),
    (arrays.mapped, "abs sqrt log log1p exp clamp clip"),
    (_number, "item tolist"),
    (_same_for_all, "size dim numel"),
)
_ARRAY_ATTRIBUTES = _table((arrays.permuted, "T"), (_same_for_all, "shape ndim dtype"))
_ARITHMETIC_METHODS = {name: getattr(operator, name) for name in ("add", "sub", "mul")}
_ARITHMETIC_METHODS["div"] = operator.truediv
_TEXT_METHODS = {"split", "rsplit", "strip", "rstrip", "lstrip", "lower", "upper", "replace"}
_TEXT_METHODS |= {"format", "zfill", "removeprefix", "removesuffix", "joinpath", "with_suffix"}
_PATH_ATTRIBUTES = {"name", "stem", "suffix", "parent", "parts"}
_KEYWORDS = {"dtype", "dim", "axis", "axes", "start_dim", "end_dim", "copy", "min", "max"}
_REDUCTIONS = ("mean", "std", "sum", "min", "max")
_REDUCING_FUNCTIONS = {getattr(home, name): name for home in (np, torch) for name in _REDUCTIONS}
_JOINS = (np.concatenate, np.stack, torch.cat, torch.stack)

#: These take a lone integer for a size, and return uninitialised memory.
_LEGACY = (torch.Tensor, torch.FloatTensor, torch.DoubleTensor, torch.LongTensor, torch.IntTensor)
_MAKERS = (torch.tensor, torch.as_tensor, torch.from_numpy, np.array, np.asarray, *_LEGACY)
_ARRAY_FUNCTIONS: dict[Any, Rule] = {
    **dict.fromkeys((*_MAKERS, *NUMPY_NUMBERS, np.copy), arrays.converted),
    **dict.fromkeys((np.reshape, np.squeeze, np.expand_dims), arrays.reshaped),
    **dict.fromkeys((torch.reshape, torch.squeeze, torch.unsqueeze), arrays.reshaped),
    **dict.fromkeys((np.transpose, np.moveaxis, torch.permute, torch.transpose), arrays.permuted),
    **dict.fromkeys((int, float, bool), _number),
    **dict.fromkeys((np.abs, np.sqrt, np.log, np.log1p, np.exp, np.clip), arrays.mapped),
    **dict.fromkeys((torch.abs, torch.sqrt, torch.log, torch.log1p, torch.clamp), arrays.mapped),
    np.ascontiguousarray: arrays.converted,
    torch.flatten: arrays.reshaped,
    len: _same_for_all,
}
_SCALAR_FUNCTIONS = (
    *(int, float, bool, str, abs, min, max, len, range, format, *NUMPY_NUMBERS),
    *(os.fspath, os.path.join, os.path.basename, os.path.dirname, os.path.splitext, pathlib.Path),
)
_FUNCTIONS = (*_ARRAY_FUNCTIONS, *_SCALAR_FUNCTIONS, *_REDUCING_FUNCTIONS, *_JOINS)


@dataclass(frozen=True)
class Method:
    owner: Any
    name: str


def is_known(function: Any) -> bool:
    return any(function is known for known in _FUNCTIONS)


def attribute(owner: Any, name: str) -> Any:
    """An attribute of a column or of a plain value."""
    kind = type(example_of(owner))
    if kind in PATHS and name in _PATH_ATTRIBUTES:
        return _apply(operator.attrgetter(name), owner)
    if name not in _ARRAY_ATTRIBUTES:
        if not callable(getattr(kind, name, None)):
            raise NotKnown(f"it reads .{name} of a {kind.__name__}")
        return Method(owner, name)
    if isinstance(owner, Dense):
        return _ARRAY_ATTRIBUTES[name](owner, operator.attrgetter(name))
    if kind in ARRAYS and not varies(owner):
        return getattr(owner, name)
    raise NotKnown(f"it reads .{name} of a {kind.__name__}")


def call_method(method: Method, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    owner, name = method.owner, method.name
    kind = type(example_of(owner))
    if kind in PATHS and name in _TEXT_METHODS and not keywords:
        return _apply(getattr(kind, name), owner, *arguments)
    if kind is torch.Tensor and name in _ARITHMETIC_METHODS and not keywords:
        return binary(_ARITHMETIC_METHODS[name], owner, *arguments)
    if kind in ARRAYS and name in _REDUCTIONS:
        return _reduction(name, owner, arguments, keywords)
    if kind not in ARRAYS | NUMPY_NUMBERS or name not in _ARRAY_METHODS:
        raise NotKnown(f"it calls .{name}() on a {kind.__name__}")
    _check_options(arguments, keywords)
    _check_bounds(_ARRAY_METHODS[name], arguments, keywords)
    operation = operator.methodcaller(name, *arguments, **keywords)
    return _on_array(_ARRAY_METHODS[name], owner, operation)


def call_function(function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    value, *options = arguments
    is_numpys = getattr(function, "__module__", None) == "numpy" and function not in _MAKERS
    if is_numpys and type(example_of(value)) is torch.Tensor:
        raise NotKnown("it gives a tensor to a function of NumPy's")
    if function in _JOINS:
        return _join(function, value, [*options, *keywords.values()], set(keywords))
    if function in _REDUCING_FUNCTIONS:
        function(example_of(value))  # torch refuses arrays, and NumPy most tensors.
        return _reduction(_REDUCING_FUNCTIONS[function], value, options, keywords)
    is_array = isinstance(value, Dense) or (isinstance(value, Index) and function is int)
    if function in _SCALAR_FUNCTIONS and not (is_array and function in _ARRAY_FUNCTIONS):
        if keywords:
            raise NotKnown(f"it gives keywords to {function.__name__}")
        result = _apply(function, *arguments)
        # These pass on the key's own type, which may be `int` or `numpy.int64`.
        is_key = function in (abs, min, max) and Index in map(type, arguments)
        return as_index(result) if is_key else result
    _check_options(options, keywords)
    _check_bounds(_ARRAY_FUNCTIONS[function], options, keywords)

    def operation(sample: Any) -> Any:
        return function(sample, *options, **keywords)

    if function in _LEGACY and (options or type(example_of(value)) in NUMBERS | NUMPY_NUMBERS):
        raise NotKnown(f"{function.__name__} of a number is uninitialised memory")
    if function in _MAKERS and not is_plain(value) and not _converts_whole(value, operation):
        return _from_numbers(value, operation)
    return _on_array(_ARRAY_FUNCTIONS[function], value, operation)


def _reduction(name: str, value: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    axis = "dim" if type(example_of(value)) is torch.Tensor else "axis"
    options = dict(zip([axis], arguments, strict=False), **keywords)
    known = options.keys() <= {axis, "keepdim", "keepdims"} and type(options.get(axis, 0)) is int
    if not (
        known and len(arguments) <= 1 and isinstance(value, Dense) and is_plain([*options.values()])
    ):
        raise NotKnown(f"it computes {name} in a way that stoker doesn't know")
    return arrays.reduced(value, name, options)


def _join(function: Any, parts: Any, options: list[Any], names: set[str]) -> Dense:
    known = names <= {"dim", "axis"} and list(map(type, options)) in ([], [int])
    if not (known and type(parts) in (list, tuple) and all(isinstance(p, Dense) for p in parts)):
        raise NotKnown("it joins arrays in a way that stoker doesn't know")
    return arrays.joined(function, list(parts), *options or [0])


def _apply(function: Callable[..., Any], *arguments: Any) -> Any:
    require_data(*arguments)
    return (
        each(function, *arguments) if any(map(varies, arguments)) else folded(function, *arguments)
    )


def _check_options(arguments: list[Any], keywords: dict[str, Any]) -> None:
    options = [*arguments, *keywords.values()]
    # A lone letter could be a memory order, which changes what a reshape does.
    letter = any(type(option) is str and len(option) == 1 for option in options)
    if letter or not is_plain(options) or not keywords.keys() <= _KEYWORDS:
        raise NotKnown("an array operation has an argument that stoker doesn't know")


def _check_bounds(rule: Rule, arguments: list[Any], keywords: Any) -> None:
    """A further array would be an `out`, or be aligned with the batch's axis."""
    options = [*arguments, *keywords.values()]
    if rule is arrays.mapped and not set(map(type, options)) <= NUMBERS | {type(None)}:
        raise NotKnown("a function of each element is given more than numbers")


def _on_array(rule: Rule, value: Any, operation: Callable[[Any], Any]) -> Any:
    if isinstance(value, Dense):
        return rule(value, operation)
    if rule is arrays.mapped:  # Its result could go stale, as the array may be edited in place.
        raise NotKnown("it computes with an array that is the same for all samples")
    if isinstance(value, Index) and rule is _number:
        return Index((value,), operation(value.example), value.read, value.line)
    if not is_plain(value):
        raise NotKnown(f"it treats a {type(example_of(value)).__name__} as an array")
    return folded(operation, value)


def _converts_whole(value: Any, operation: Callable[[Any], Any]) -> bool:
    """A cast wraps a number that doesn't fit, where making a tensor of a lone scalar raises."""
    if not isinstance(value, Dense):
        return False
    if type(value.example) in ARRAYS:
        return True
    made = operation(value.example)
    if type(made) is not torch.Tensor or made.is_floating_point():
        return True
    return bool(np.can_cast(value.example.dtype, made.numpy().dtype))


def _from_numbers(value: Any, operation: Callable[[Any], Any]) -> Column:
    """A tensor or array made of each sample's number, or flat list of numbers."""
    if type(value) in (list, tuple):
        require_data(*value)
        value = each(lambda *numbers: numbers, *value)
    elif not isinstance(value, Items):
        value = each(lambda number: number, value)
    flat = type(example_of(value)) in (list, tuple)
    kinds = set(map(type, value.example)) if flat else {type(value.example)}
    if not kinds or not kinds <= NUMBERS | NUMPY_NUMBERS:
        raise NotKnown("it makes an array of something other than numbers")
    example = operation(value.example)

    def read(rows: Rows) -> Any:
        numbers = value.read(rows)
        if flat:
            if set(map(len, numbers)) != {len(value.example)}:
                raise Fallback("the samples differ in length")
            if len(kinds) > 1 and any(set(map(type, row)) != kinds for row in numbers):
                raise Fallback("the numbers differ in type")
            numbers = list(chain.from_iterable(numbers))
            if set(map(type, numbers)) != kinds:
                raise Fallback("the numbers differ in type")
        return _array_of(list(numbers), kinds, example.dtype).reshape(len(rows), *example.shape)

    return Dense((value,), example, read, stacked=flat)


def _array_of(numbers: list[Any], kinds: set[type], dtype: Any) -> Any:
    if not isinstance(dtype, torch.dtype):
        return np.array(numbers, dtype)
    if dtype == torch.int64 and kinds == {int}:
        return as_int64(numbers)
    return torch.tensor(numbers, dtype=dtype)
