"""Builds a program from transforms, one by one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from stoker.fallback import NotKnown, need
from stoker.transforms import operations as ops
from stoker.transforms.form import Form
from stoker.transforms.program import Program
from stoker.transforms.steps import lower
from stoker.transforms.steps.base import Step, branch_step
from stoker.transforms.steps.output import converted

#: Gives a transform's operations for an input of some form, or raises NotKnown with the reason.
Translator = Callable[[Form], Sequence[ops.Operation]]
#: Gives a transform's translator, or None if no adapter knows the transform.
Lookup = Callable[[Any], Translator | None]


class _NotFused(NotKnown):
    """Its message names the transform already, so a pipeline around that passes it on."""


@dataclass
class Builder:
    lookup: Lookup
    form: Form
    steps: tuple[Step, ...] = ()
    retouches: tuple[Step, ...] = ()
    #: The name of the first transform that has an approximate step.
    approximate: str = ""
    drops_info: bool = False

    def program(self) -> Program:
        return Program(self.steps, self.form, self.retouches, self.drops_info)

    def add_transform(self, transform: Any) -> None:
        """After NotKnown, the builder may hold a part of the transform."""
        name, translator = type(transform).__name__, self.lookup(transform)
        if translator is None:
            raise _NotFused(f"{getattr(transform, '__name__', name)} is not a known transform")
        try:
            need(torch.get_default_dtype() == torch.float32, "the default dtype is not float32")
            need(hasattr(transform, "__dict__"), "edits to its slots would not be noticed")
            for operation in translator(self.form):
                self._add(operation)
        except _NotFused:
            raise
        except NotKnown as reason:
            raise _NotFused(f"{name} is not fused: {reason}") from None
        except (AttributeError, LookupError, TypeError, ValueError):
            raise _NotFused(f"{name} is not fused: its arguments are unusual") from None
        if not self.approximate and any(step.approximate for step in self.steps):
            self.approximate = name

    def _add(self, operation: ops.Operation) -> None:
        if isinstance(operation, ops.Nested):
            self.add_transform(operation.transform)
        elif isinstance(operation, ops.Maybe):
            self._add_maybe(operation)
        elif isinstance(operation, ops.ToContainer | ops.ToFloat | ops.Normalize):
            keeps_values = isinstance(operation, ops.ToContainer)
            need(keeps_values or not self.retouches, "it follows random erasing")
            self.form, self.drops_info = converted(operation, self.form), True
        else:
            step = lower(operation, self.form)
            self._append([step], step.edits_output)
            self.drops_info |= isinstance(operation, ops.Pad)  # Also by no pixels.
            if isinstance(operation, ops.Grayscale | ops.SetChannels):
                self.form = replace(self.form, channels=operation.channels)

    def _add_maybe(self, maybe: ops.Maybe) -> None:
        inner = Builder(self.lookup, self.form)
        for operation in maybe.operations:
            inner._add(operation)
        need(inner.form == self.form, "a conversion is applied at random")
        need(not (inner.steps and inner.retouches), "one draw decides on erasing and other steps")
        steps = inner.steps or inner.retouches
        self._append([branch_step(maybe, steps), *steps], edits_output=bool(inner.retouches))
        self.approximate = self.approximate or inner.approximate

    def _append(self, steps: Sequence[Step], edits_output: bool) -> None:
        if edits_output:
            self.retouches += tuple(steps)
            return
        need(not self.retouches, "it follows random erasing")
        moves = all(step.only_moves for step in steps)
        need(moves or not self.form.scaling, "it comes after the conversion to floats")
        self.steps += tuple(steps)
