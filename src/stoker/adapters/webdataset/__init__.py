"""webdataset. Its images go through Pillow's adapter."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from stoker.adapters.base import Fusing
from stoker.adapters.webdataset.profiling import Profiling

if TYPE_CHECKING:
    from stoker.inspection.survey import Survey
    from stoker.patching.patches import Patch


class WebDataset(Profiling):
    clock_seeded = {
        "webdataset.filters": "_shuffle",
        "webdataset.shardlists": "ResampledShards.__iter__",
    }

    def caching(self, survey: "Survey") -> Sequence["Patch"]:
        from stoker.adapters.webdataset import shards

        return shards.reading_patches() if "webdataset.tariterators" in sys.modules else ()

    def fusing(self, survey: "Survey") -> Fusing:
        from stoker.adapters.webdataset import shards

        return Fusing(shards.batching_patches(), renders=False)


ADAPTER = WebDataset
