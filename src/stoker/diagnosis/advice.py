"""What helps in a slow stage, on this dataset: as the adapters say, or else in general."""

from stoker.adapters.base.profiling import Hint
from stoker.diagnosis import libraries
from stoker.diagnosis.classify import plain_name
from stoker.diagnosis.loop import LoopStats
from stoker.diagnosis.stages import Stage

_NO_POOL = "Start no processes for a sample: the loader's workers are the pool."
#: For torch and the standard library, which have no adapters.
_STANDARD_HINTS = (
    Hint(r"^(multiprocessing|concurrent)/", _NO_POOL),
    Hint(
        r"^subprocess\.py|^line:.*\bos\.system\(",
        "Start no process for each sample: convert the data once, beforehand.",
    ),
    Hint(
        r"^(zip|tar)file.*:(ZipFile\.__init__|TarFile\.(open|_load))$",
        "Open the archive once in each worker, on first use, and keep it open.",
    ),
    Hint(
        r"^(gzip|bz2|lzma)\.py:\w+\.seek$|^_compression\.py:DecompressReader\.seek",
        "A compressed file is read from its start to reach any part. Decompress the files once, "
        "beforehand.",
    ),
    Hint(
        r"^(json|yaml|xml|csv)\b|^ast\.py:literal_eval",
        "Parse it once, in __init__ or beforehand, and keep the numbers as arrays (np.save).",
    ),
    Hint(
        r"^(glob\.py|pathlib.*glob|<frozen os>:_?walk)|^line:.*\bos\.(listdir|scandir)\(",
        "List the files once, in __init__, and keep the paths.",
    ),
    Hint(r"^copy\.py:deepcopy", "Copy only the fields that the sample changes, not all of it."),
    Hint(
        r"^numpy/.*:NpzFile\.__getitem__",
        "Each archive[name] reads that whole array. Take it out once, in __init__, or save it as a "
        '.npy file and use np.load(path, mmap_mode="r").',
    ),
    Hint(
        r"^torch/serialization\.py:load|^line:.*\bpickle\.load\(",
        "Load a file that many samples share once, in __init__. Large arrays are quickest as .npy "
        'files, with np.load(path, mmap_mode="r").',
    ),
)
#: These apply only where the line's own native call takes the time.
_LINE_HINTS = (
    Hint(
        r"^line:.*\btorch\.(tensor|as_tensor|(Float|Long|Int|Double)?Tensor)\(",
        "torch.tensor() copies a list number by number. For a list of arrays, use "
        "torch.from_numpy(np.stack(arrays)); for one of numbers, keep an array from the start.",
    ),
)
_FETCHERS = ("__getitem__", "__getitems__", "__iter__", "__next__", "__call__", "forward")


def hint_for(loop: LoopStats, stage: Stage) -> str | None:
    calls = loop.classifier.calls
    known = [hint for adapter in calls.adapters(stage.stacks) for hint in adapter.hints]
    # The others are about the user's own code.
    general = (*_STANDARD_HINTS, *_LINE_HINTS) if stage.path else ()
    for hint in (each for each in (*known, *general) if stage.name.startswith(each.stage)):
        last = -1 if hint in _LINE_HINTS else 0
        found = [
            (seconds, frame.note)
            for stack, seconds in stage.stacks.items()
            if (frame := calls.find(hint.calls, stack[last:]))
        ]
        if found and sum(seconds for seconds, _ in found) >= hint.share * stage.seconds:
            return hint.fix.replace("{}", max(found)[1])
    if stage.kind != "code" or not stage.path:
        return None
    built, _, method = (stage.inner_call or "").rpartition(".")
    once = f"Build the {built} once, in __init__, and keep it." if method == "__init__" else None
    return libraries.advice("slow-dataset-code", stage.library) or once


def how_to_keep(loop: LoopStats, stage: Stage) -> str:
    """The means by which stoker can keep this stage's results, on this dataset."""
    if loop.gives_fixed_samples:
        return "keep each sample, with `dataset = stoker.cached(dataset)`"
    # @stoker.pure needs a function of the user's, and stoker's loader.
    if not stage.path or loop.facts.get("passed_over"):
        return "use more workers"
    run = " and run with --fast" * loop.runs_on_torch
    frame = stage.user_frame
    name = plain_name(frame) if frame and not loop.classifier.first_draw(frame) else ""
    if name.isidentifier() and name not in _FETCHERS:
        return f"put @stoker.pure on {name}{run}, if it isn't random and its arguments come back"
    return f"move what isn't random into a function with @stoker.pure{run}"
