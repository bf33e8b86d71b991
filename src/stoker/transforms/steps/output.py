"""The step that writes the output, the conversions that decide how, and erasing."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from stoker.fallback import NotKnown, need
from stoker.transforms import operations as ops
from stoker.transforms.form import Form, Scaling
from stoker.transforms.kernels import output
from stoker.transforms.kernels.arguments import unpack, write_call
from stoker.transforms.kernels.draws import randint
from stoker.transforms.kernels.interpreter import append, step
from stoker.transforms.kernels.native import Routine
from stoker.transforms.kernels.output import EraseArgs, WriteFloatsArgs
from stoker.transforms.operations import Range
from stoker.transforms.steps.base import Step, fixed_step, lower, ordered
from stoker.transforms.steps.resizes import checked_scale, draw_sides

_TENSORS = ("tensor", "image")


@lru_cache(maxsize=64)
def write_step(form: Form) -> Step:
    """The step that writes an image of this form into its place in the batch."""
    if (scaling := form.scaling) is None:
        return fixed_step(output.write_pixels if form.container == "pil" else output.write_bytes)
    mean, deviation = _in_three(scaling.mean or (0,)), _in_three(scaling.deviation or (1,))
    args = WriteFloatsArgs(scaling.divisor, scaling.factor, mean, deviation)
    return fixed_step(output.write_floats, args)


def converted(op: ops.ToContainer | ops.ToFloat | ops.Normalize, form: Form) -> Form:
    """The form after a conversion. It has no step of its own, as `write_step` does its work."""
    if isinstance(op, ops.ToContainer):
        need(op.container in _TENSORS or not form.scaling, "only a tensor can hold its floats")
        return replace(form, container=op.container)
    if isinstance(op, ops.ToFloat):
        need(form.container in _TENSORS and not form.scaling, "its input is not a tensor of bytes")
        need(op.divisor and 1 in (op.divisor, op.factor), "it divides by zero, or also multiplies")
        return replace(form, scaling=Scaling(op.divisor, op.factor))
    if form.scaling is None or form.scaling.mean is not None:
        raise NotKnown("its input is not freshly converted from bytes")
    mean, deviation = _per_channel(op.mean, form), _per_channel(op.std, form)
    need(all(deviation), "it divides by zero")
    return replace(form, scaling=replace(form.scaling, mean=mean, deviation=deviation))


def _per_channel(values: Sequence[float], form: Form) -> tuple[float, ...]:
    need(len(values) in (1, form.channels), "it has another number of channels")
    return tuple(float(np.float32(value)) for value in _in_three(values)[: form.channels])


def _in_three(values: Sequence[float]) -> tuple[float, float, float]:
    first, second, third, *_ = tuple(values) * 3
    return first, second, third


class _RandomEraseArgs(NamedTuple):
    kernel: Routine
    scale: Range
    log_ratio: Range
    value: tuple[float, float, float]


@step
def _random_erase(draft: Any, words: Any) -> None:
    args = unpack(_RandomEraseArgs, words)
    for _ in range(10):
        height, width = draw_sides(draft, args.scale, args.log_ratio)
        if height < draft.height and width < draft.width:
            top = randint(draft.state, draft.height - height + 1)
            left = randint(draft.state, draft.width - width + 1)
            write_call(append(draft), args.kernel, EraseArgs(top, left, height, width, args.value))
            return


@lower.register
def _lower_erase(op: ops.Erase, form: Form) -> Step:
    need(form.scaling, "its input is not floats")
    ranges = checked_scale(op.scale), ordered(op.log_ratio)
    args = _RandomEraseArgs(output.erase_floats, *ranges, _in_three(_per_channel(op.value, form)))
    return Step(_random_erase, args, random=True, edits_output=True)
