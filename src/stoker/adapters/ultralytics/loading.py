"""ultralytics' images and resampled polygons, served from the cache.

A detection dataset's images are kept at their training size.
"""

import os
import sys
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

from stoker.adapters.base import PureCall
from stoker.cache.keys import key_of_file
from stoker.inspection.code import is_user_file, package_of
from stoker.inspection.survey import Survey
from stoker.patching import pure_calls
from stoker.patching.patches import Patch, by_name, on_method

_IMREAD = PureCall("ultralytics.utils.patches.imread")
_IMREAD_UNICODE = PureCall("ultralytics.utils.patches.imread_unicode")
_RESAMPLE = "ultralytics.utils.ops.resample_segments"
_BASE = "ultralytics.data.base"
#: What `load_image` reads of its dataset.
_NEEDED = {"im_files", "npy_files", "ims", "im_hw0", "im_hw", "imgsz", "cv2_flag"}


class _Thread(threading.local):
    #: A file, and the image that `imread` is to give for it.
    found: tuple[str, Any] | None = None


_thread = _Thread()


def patches(survey: Survey) -> list[Patch]:
    if not any(module.__name__.startswith("ultralytics.") for module in survey.namespaces):
        return []
    found = by_name({_IMREAD.path: _imread, _RESAMPLE: _resample}, survey.namespaces)
    found += pure_calls.patches([_IMREAD_UNICODE], survey)
    base: Any = sys.modules.get(_BASE)
    # People edit a clone's `load_image` to read a second file, such as an infrared image.
    if any(patch.owner is base for patch in found) and not is_user_file(base.__file__):
        found += on_method(base.BaseDataset, "load_image", _load_image)
    return found


def _imread(imread: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if _thread.found and args and args[0] is _thread.found[0]:
        return _thread.found[1]
    return pure_calls.serve(_IMREAD, imread, *args, **kwargs)


def _resample(resample: Callable[..., Any], segments: Any, *args: Any, **kwargs: Any) -> Any:
    """The library puts its results in the list that it is given."""
    if type(segments) is not list:
        return resample(segments, *args, **kwargs)
    compute = partial(resample, list(segments), *args, **kwargs)
    segments[:] = pure_calls.kept(_RESAMPLE, (segments, args, kwargs), compute)
    return segments


def _load_image(load: Callable[..., Any], dataset: Any, *args: Any, **kwargs: Any) -> Any:
    if not args or (file := _key_of_image(dataset, args[0])) is None:
        return load(dataset, *args, **kwargs)
    index, loaded = args[0], []

    def compute() -> Any:
        loaded.append(load(dataset, *args, **kwargs))
        return loaded[0][:2]

    suffix = os.path.splitext(dataset.im_files[index])[1]
    settings = suffix, dataset.imgsz, dataset.cv2_flag, args[1:], kwargs
    image, first_size = pure_calls.kept("ultralytics.load_image", settings, compute, source=file)
    if loaded:
        return loaded[0]
    # The library still runs, as a mosaic draws from the buffer of images that it keeps.
    _thread.found = dataset.im_files[index], image
    try:
        load(dataset, *args, **kwargs)
    finally:
        _thread.found = None
    result = image, first_size, image.shape[:2]
    if dataset.ims[index] is not None:
        dataset.ims[index], dataset.im_hw0[index], dataset.im_hw[index] = result
    return result


def _key_of_image(dataset: Any, index: Any) -> bytes | None:
    """None unless the library is about to decode the file with its own `imread`."""
    if not vars(dataset).keys() >= _NEEDED or dataset.ims[index] is not None:
        return None
    if package_of(sys.modules[_BASE].imread) != "stoker":
        return None
    try:
        is_saved = os.path.exists(dataset.npy_files[index])
        return None if is_saved else key_of_file(os.stat(dataset.im_files[index]))
    except OSError:
        return None
