"""What a library's own threads do to a fetch's clocks."""

import re
from dataclasses import replace

from stoker.diagnosis.calls import CallMatcher
from stoker.diagnosis.libraries import adapter_of, path_of
from stoker.record.fetch_stats import FetchStats
from stoker.record.frames import Stack

_PRODUCT = re.compile(r"\S @ \S|\b(dot|matmul|tensordot|einsum)\(")


def is_matrix_product(stack: Stack, calls: CallMatcher) -> bool:
    """Whether it is in a call of BLAS. torch's products are not, and have one thread already."""
    source = calls.source(stack[-1]) if stack else ""
    is_torch = "torch" in source or any(path_of(frame).startswith("torch") for frame in stack[-1:])
    return bool(_PRODUCT.search(source)) and not is_torch


def with_decoder_threads(fetches: FetchStats) -> FetchStats:
    """A fetch sleeps while a video decoder's threads compute, or wait for a core. That becomes
    its own time on the CPU, or in the queue, so that only a wait for storage stays blocked.
    """
    totals, decoding = fetches.totals, _decoding_video(fetches)
    sampled = [sum(seconds[n] for seconds in fetches.stacks.values()) or 1.0 for n in (0, 1)]
    asleep = max(0.0, totals.probed_wall - totals.cpu - totals.queued)
    waited = asleep * sum(fetches.stacks[stack][1] for stack in decoding) / sampled[1]
    if not waited or not totals.cpu:
        return fetches
    explained = min(waited, totals.helper_cpu * (1 + totals.queued / totals.cpu))
    computed = min(explained, totals.helper_cpu)
    stacks = {}
    for stack, (cpu, blocked) in fetches.stacks.items():
        blocked *= asleep / sampled[1]
        share = blocked / waited if stack in decoding else 0.0
        stacks[stack] = [
            cpu * totals.cpu / sampled[0] + share * computed,
            max(0.0, blocked - share * explained),
        ]
    totals = replace(
        totals,
        cpu=totals.cpu + computed,
        helper_cpu=totals.helper_cpu - computed,
        queued=totals.queued + (explained - computed),
    )
    return replace(fetches, totals=totals, stacks=stacks)


def _decoding_video(fetches: FetchStats) -> set[Stack]:
    """With the other lines of a function that decodes: it also converts frames, and closes."""
    leaves = {stack: stack[-1] for stack in fetches.stacks if stack}
    own = {s: (f.file, f.function.partition(".<")[0]) for s, f in leaves.items() if not path_of(f)}
    decoders = {function for stack, function in own.items() if leaves[stack].note}
    return {s for s, f in leaves.items() if own.get(s) in decoders or adapter_of(f).video_reader}
