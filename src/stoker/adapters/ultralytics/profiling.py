"""ultralytics, as the profiler sees it."""

from stoker.adapters.base import Adapter
from stoker.adapters.base.profiling import Hint, Saving, Step


class Profiling(Adapter):
    roles = {"transform": r"data/augment\.py"}
    openers = ("imread",)
    steps = (
        Step(
            r"^ultralytics/data/base\.py:\w+\.(load_image|get_image_and_label)",
            "code",
            "load_image",
        ),
    )
    hints = (Hint(r"^ultralytics/.*\.load_image", 'Train with cache="ram", or cache="disk".'),)
    savings = (
        Saving(r"^ultralytics/.*\.load_image$", "caches", 0.06, 1.0, 4e8),
        Saving(r"^ultralytics/.*:(RandomHSV|Format|Mosaic)\.", "fuses", 0.5),
    )
