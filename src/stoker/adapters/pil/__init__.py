"""Pillow."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from stoker.adapters.base import Fusing
from stoker.adapters.pil.profiling import Profiling

if TYPE_CHECKING:
    from stoker.inspection.survey import Survey
    from stoker.patching.patches import Patch

#: Names in the user's code that show that it opens images, and that it edits them.
OPENING = {"Image", "loader", "pil_loader"}
_EDITING = {"resize", "rotate", "GaussianBlur", "ImageEnhance"}


class Pillow(Profiling):
    bypassed = {
        "builtins": "open",
        "PIL.Image": "fromarray blend Image.convert Image.resize Image.crop Image.transpose "
        "Image.rotate Image.transform Image.point Image.filter Image.tobytes Image.load "
        "Image.copy Image.histogram Image.paste new",
        "PIL.ImageFile": "ImageFile.load",
        "PIL.ImageFilter": "GaussianBlur GaussianBlur.filter",
        "PIL.ImageOps": "expand invert solarize posterize equalize autocontrast",
        "PIL.ImageEnhance": "Brightness Contrast Color Sharpness _Enhance.enhance "
        "Brightness.__init__ Contrast.__init__ Color.__init__ Sharpness.__init__",
        "PIL.JpegImagePlugin": "JpegImageFile.load JpegImageFile._open JpegImageFile.convert",
        "PIL.PngImagePlugin": "PngImageFile.load PngImageFile._open PngImageFile.convert",
    }

    def caching(self, survey: "Survey") -> Sequence["Patch"]:
        from stoker.adapters.pil import loading
        from stoker.compat.pillow import allows_lazy_images

        return loading.patches(survey) if allows_lazy_images() else ()

    def fusing(self, survey: "Survey") -> Fusing:
        if not (survey.names & OPENING and survey.names & _EDITING):
            return Fusing()
        from stoker.adapters.pil import edits  # Imported late, as it loads the compiler.

        return Fusing(edits.patches(survey), [edits.NOTE])


ADAPTER = Pillow
