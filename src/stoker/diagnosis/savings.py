"""What stoker's loader would do with one sampled stack, by what its adapters say.

The shares that are left, here and in the adapters, come from `benchmarks/bench_prediction.py`.
"""

from collections.abc import Iterator

from stoker.adapters import PureCall
from stoker.adapters.base.profiling import Saving, cache_hit
from stoker.diagnosis.classify import StackClassifier, StackLabel
from stoker.diagnosis.libraries import adapter_of
from stoker.record.frames import SavedFrame, Stack

#: A decoder gives about 200 MB a second.
CACHED_DECODE = cache_hit(cold=1.0, bytes_a_second=2e8)
CACHED_CALL = cache_hit()
#: A transform that still draws in Python, for each sample.
RENDERED = Saving("", "fuses", left=0.3)
WHOLE_ROWS = Saving("", "batches", left=0.025)


def saving_for(stack: Stack, label: StackLabel, classifier: StackClassifier) -> Saving | None:
    """An adapter's own figure for a cached call comes before the usual one."""
    if classifier.reads_whole_batches:
        return WHOLE_ROWS
    calls, is_fixed = classifier.calls, _comes_before_draws(stack, classifier)
    stated = (saving for adapter in calls.adapters([stack]) for saving in adapter.savings)
    found = [
        s for s in stated if (is_fixed or not s.needs_fixed_input) and calls.find(s.calls, stack)
    ]
    if not any(saving.how == "caches" for saving in found):
        found += _cached(stack, label, is_fixed)
    found += (RENDERED for frame in stack if frame.owner in adapter_of(frame).lazy_transforms)
    if not found:
        return None
    # What is cached in later epochs may be fused in the first.
    cold = min(saving.left if saving.cold is None else saving.cold for saving in found)
    return min(found, key=lambda saving: saving.left)._replace(cold=cold)


def _cached(stack: Stack, label: StackLabel, is_fixed: bool) -> Iterator[Saving]:
    if label.decoder and label.decoder.is_cached:
        yield CACHED_DECODE
    for frame in stack:
        for call in adapter_of(frame).pure_calls:
            if _is_call_of(frame, call) and (call.takes != "data" or is_fixed):
                yield CACHED_DECODE if call.takes == "path" else CACHED_CALL


def _is_call_of(frame: SavedFrame, call: PureCall) -> bool:
    return call.path.endswith(f".{frame.function}")


def _comes_before_draws(stack: Stack, classifier: StackClassifier) -> bool:
    """Whether a call's input will come back in the next epoch, as far as the source shows."""
    if not classifier.is_random:
        return True
    known = {classifier.is_drawn(stack, depth) for depth in range(len(stack))}
    return known - {None} == {False}
