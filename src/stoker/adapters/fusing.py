"""Fuses pipelines whose transforms may come from any library that has an adapter."""

from collections.abc import Iterable, Sequence
from typing import Any

from stoker.adapters.registry import translator_of
from stoker.compat.modules import has_hooks
from stoker.transforms import fusion
from stoker.transforms.builder import Translator
from stoker.transforms.form import Form
from stoker.transforms.program import Program
from stoker.transforms.watch import Watch


def fuse(transforms: Sequence[Any], form: Form, final: bool = False) -> tuple[Program, int, str]:
    """A program for the first transforms that are known, their count, and why the next is not."""
    return fusion.fuse(_lookup, transforms, form, final)


def fuse_whole(transform: Any, form: Form) -> Program:
    """A program for a pipeline that ends in a tensor. Raises NotKnown."""
    return fusion.fuse_whole(_lookup, transform, form)


def watch(steps: Iterable[Any]) -> Watch:
    """Its `is_current()` says whether programs that were fused from these steps still hold."""
    return Watch(_lookup, steps, is_patched=lambda kind: kind.__name__ == "Compose")


def _lookup(transform: Any) -> Translator | None:
    return None if has_hooks(transform) else translator_of(transform)
