"""Serves the steps of a Compose before its first random one from the cache."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from monai.transforms import ApplyPendingd, Compose, LazyTrait, LoadImage, apply_transform, compose
from monai.transforms.lazy.functional import (
    apply_pending_transforms,
    apply_pending_transforms_in_order,
)

from stoker.adapters.monai import settings, steps
from stoker.adapters.monai.runs import Run
from stoker.patching.patches import Patch, by_name, fetch, on_method
from stoker.patching.pure_calls import attempts


class _Thread(threading.local):
    #: Whether the pipeline is past a random step, whose results don't come back.
    has_drawn = False


_thread = _Thread()


class _Options(NamedTuple):
    """How a Compose applies its steps, in the order of `apply_transform`'s arguments."""

    map_items: Any
    unpack_items: bool
    log_stats: Any
    lazy: bool | None
    overrides: Any


def patches() -> list[Patch]:
    return [
        *by_name({f"{compose.__name__}.execute_compose": _execute}, ()),
        *on_method(LoadImage, "__call__", _load),
    ]


def _load(load: Callable[..., Any], loader: Any, *args: Any, **kwargs: Any) -> Any:
    """For a loader outside any run, as ImageDataset's is."""
    is_usual = not kwargs and (len(args) == 1 or (len(args) == 2 and args[1] is None))
    if attempts.thread.is_inside or not (is_usual and (run := _run_from([loader])).steps):
        return load(loader, *args, **kwargs)
    return run.call(args[0], None, partial(load, loader, *args), is_first=True)


def _execute(
    execute: Callable[..., Any],
    data: Any,
    transforms: Sequence[Any],
    map_items: Any = True,
    unpack_items: bool = False,
    start: int = 0,
    end: int | None = None,
    lazy: bool | None = False,
    overrides: Any = None,
    threading: bool = False,
    log_stats: Any = False,
) -> Any:
    """MONAI's caching datasets give `start` or `threading`, and do this work themselves."""
    is_whole = start == 0 and end is None and not threading and log_stats is False
    if is_whole and not _thread.has_drawn and steps.has_costly_start(transforms):
        options = _Options(map_items, unpack_items, log_stats, lazy, overrides)
        data, start = _until_random(data, transforms, options)
    before, _thread.has_drawn = _thread.has_drawn, True
    try:
        how = map_items, unpack_items, start, end, lazy, overrides, threading, log_stats
        if threading and end is not None:  # They keep the result, and don't load the file again.
            return attempts.inside(execute, data, transforms, *how)
        return execute(data, transforms, *how)
    finally:
        _thread.has_drawn = before


def _until_random(data: Any, transforms: Sequence[Any], options: _Options) -> tuple[Any, int]:
    """The data before the first random step, and that step's place."""
    place = 0
    while place < len(transforms):
        if (run := _run_from(transforms[place:])).steps:
            is_first, place = place == 0, place + len(run.steps)
            data = _served(run, data, transforms[place : place + 1], options, is_first)
            continue
        step = transforms[place]
        if type(step) is not Compose:
            if steps.is_random(step):
                break
            _note_unknown(step)
        data, place = apply_transform(step, data, *options), place + 1
        if steps.is_random(step):  # A nested Compose, which has cached its own first steps.
            break
    return data, place


def _run_from(transforms: Sequence[Any]) -> Run:
    run = Run()
    for step in transforms:
        if not ((own := settings.of(step)) and run.take(step, own)):
            break
    return run


def _note_unknown(step: Any) -> None:
    name = getattr(step, "__name__", type(step).__name__)
    is_known = type(step) in steps.KNOWN
    why = "a setting rules that out" if is_known else "it is not known to be deterministic"
    fetch.resources.tally.fell_back(f"the step {name} is not cached, as {why}")


def _served(
    run: Run, data: Any, following: Sequence[Any], options: _Options, is_first: bool
) -> Any:
    """Lazy resampling is part of the run if the step that follows would have it done."""
    resamples = options.lazy is not False and not any(
        isinstance(step, ApplyPendingd) for step in following
    )
    needs = resamples and [
        isinstance(step, LazyTrait) and (step.requires_current_data, step.lazy)
        for step in following
    ]

    def compute() -> Any:
        result = data
        for step in run.steps:
            result = apply_transform(step, result, *options)
        return _resampled(result, following, options) if resamples else result

    return run.call(data, (*options, needs), compute, is_first)


def _resampled(data: Any, following: Sequence[Any], options: _Options) -> Any:
    if not following:
        return apply_pending_transforms(data, None, options.overrides)
    try:
        return apply_pending_transforms_in_order(
            following[0], data, options.lazy, options.overrides
        )
    except Exception as error:
        raise RuntimeError(f"applying transform {following[0]}") from error
