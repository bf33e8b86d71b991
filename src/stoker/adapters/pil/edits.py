"""Pillow's edits, noted on a lazy image.

timm's and people's own transforms work through these, as does `torchvision.transforms.functional`.
So the library draws the parameters, and stoker only renders.
"""

from stoker.adapters.pil import colours, geometry, loading
from stoker.compat.pillow import allows_lazy_images
from stoker.decoding import jpeg
from stoker.fallback import need
from stoker.inspection.survey import Survey
from stoker.patching import rendering
from stoker.patching.patches import Patch, by_name
from stoker.transforms.kernels import native

NOTE = "Any resizes, crops, flips, warps, blurs and colour changes of Pillow images are fused."


def patches(survey: Survey) -> list[Patch]:
    """Loads the usual kernels too, so that forked workers inherit them. Raises NotKnown."""
    need(not native.OBSTACLE, native.OBSTACLE)
    need(allows_lazy_images(), "this Pillow keeps its pixels in a way that stoker doesn't know")
    rendering.load_kernels()
    jpeg.decoder()
    functions = by_name(geometry.FUNCTIONS | colours.FUNCTIONS, survey.namespaces)
    return [*loading.patches(survey), *geometry.METHODS, *colours.METHODS, *functions]
