"""pydicom.

A dataset's pixels are found by their compressed bytes and the tags that describe them, so a tag
that the user corrects before `pixel_array` gives another key.
"""

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from stoker.adapters.base import Adapter, PureCall

if TYPE_CHECKING:
    from stoker.inspection.survey import Survey
    from stoker.patching.patches import Patch

#: Since pydicom 3, `Dataset.pixel_array` calls it too.
_FUNCTION = "pydicom.pixels.pixel_array"


def _is_dataset(value: Any) -> bool:
    from pydicom import Dataset, FileDataset

    return type(value) in (Dataset, FileDataset)


def _is_compressed(dataset: Any, **options: Any) -> bool:
    """Other pixels are only copied."""
    syntax: Any = getattr(dataset, "file_meta", {}).get("TransferSyntaxUID")
    is_known = getattr(syntax, "is_transfer_syntax", False)
    return is_known and syntax.is_compressed and type(dataset.get("PixelData")) is bytes


def _pixel_module(dataset: Any) -> Any:
    from pydicom.pixels import as_pixel_options

    if not _is_dataset(dataset):
        return NotImplemented
    syntax = str(dataset.file_meta.TransferSyntaxUID)
    options = as_pixel_options(dataset)
    options["number_of_frames"] = str(options["number_of_frames"])  # It is of pydicom's own class.
    return syntax, options, dataset.PixelData


_OF_FILE = PureCall(_FUNCTION, unless=("ds_out",))
_OF_DATASET = PureCall(_FUNCTION, "data", when=_is_compressed, describe=_pixel_module)


def _pixels(decode: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
    from stoker.patching.pure_calls import serve

    call = _OF_DATASET if len(args) == 1 and _is_dataset(args[0]) else _OF_FILE
    return serve(call, decode, *args, **options)


class Pydicom(Adapter):
    roles = {"decode": "pixel"}

    def caching(self, survey: "Survey") -> Sequence["Patch"]:
        from stoker.patching.patches import by_name

        own = filter(None, map(sys.modules.get, ("pydicom", "pydicom.dataset")))
        return by_name({_FUNCTION: _pixels}, [*own, *survey.namespaces])


ADAPTER = Pydicom
