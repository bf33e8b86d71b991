"""What stoker's loader would do with one sampled stack, by what its adapters say."""

import re
from collections.abc import Iterator

from stoker.adapters import Adapter, PureCall
from stoker.adapters.base.profiling import Saving
from stoker.diagnosis.classify import StackClassifier, StackLabel
from stoker.diagnosis.libraries import path_of
from stoker.record.frames import Stack

#: A hit costs a key and a copy. A decoder gives about 200 MB a second.
CACHED_DECODE = Saving("", "caches", left=0.05, cold=1.0, bytes_a_second=2e8)
CACHED_CALL = Saving("", "caches", left=0.05, cold=1.05)


def saving_for(stack: Stack, label: StackLabel, classifier: StackClassifier) -> Saving | None:
    """An adapter's own figure comes before the usual one for a cached call."""
    calls = classifier.calls
    adapters = calls.adapters([stack])
    stated = [
        each for adapter in adapters for each in adapter.savings if calls.find(each.calls, stack)
    ]
    if not any(each.how == "caches" for each in stated):
        stated += _usual(stack, label, classifier, adapters)
    best = min(stated, key=lambda each: each.left, default=None)
    if best is None:
        return None
    # What is cached in later epochs may be fused in the first.
    return best._replace(cold=min(s.left if s.cold is None else s.cold for s in stated))


def _usual(
    stack: Stack, label: StackLabel, classifier: StackClassifier, adapters: list[Adapter]
) -> Iterator[Saving]:
    if label.decoder and label.decoder.is_cached:
        yield CACHED_DECODE
        return
    for adapter in adapters:
        for call in adapter.pure_calls:
            if classifier.calls.find(_pattern(adapter, call), stack):
                if call.takes == "path":
                    yield CACHED_DECODE
                elif call.takes == "settings" or _comes_before_draws(stack, classifier):
                    yield CACHED_CALL


def _pattern(adapter: Adapter, call: PureCall) -> str:
    *_, home, name = call.path.split(".")
    function = re.escape(f"{home}.{name}" if home[0].isupper() else name)
    return rf"^{adapter.library}\b[^:]*:{function}( |$)"


def _comes_before_draws(stack: Stack, classifier: StackClassifier) -> bool:
    """Whether a call's input will come back in the next epoch, as far as the source shows."""
    own = [frame for frame in stack if not path_of(frame)]
    if not classifier.is_random:
        return True
    firsts = [(frame.line, classifier.first_draw(frame)) for frame in own]
    known = [(line, first) for line, first in firsts if first]
    return bool(known) and all(line < first for line, first in known)
