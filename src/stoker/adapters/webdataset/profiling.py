"""webdataset, as the profiler sees it."""

from typing import Any

from stoker.adapters.base import Adapter
from stoker.adapters.base.profiling import Saving, Step

_FILTERS = ["shuffle", "select", "map", "map_dict", "map_tuple", "to_tuple", "rename", "unbatched"]


class Profiling(Adapter):
    roles = {"decode": r"autodecode\.py"}
    steps = (
        Step(r"^webdataset/(tariterators|gopen|cache)\.py", "read", "reading"),
        Step(r"^webdataset/filters\.py:_batched", "collate", "batched()"),
        *(Step(rf"^webdataset/filters\.py:_{name}$", "code", f"{name}()") for name in _FILTERS),
    )
    advice = {"idle-workers": "Write them with wds.ShardWriter(pattern, maxcount=...)."}
    savings = (Saving(r"^webdataset/tariterators\.py:tar_file_iterator", "fuses", 0.25),)

    def shards_of(self, value: Any) -> int | None:
        """Resampled shards are dealt to every worker."""
        return len(value.urls) if type(value).__name__ == "SimpleShardList" else None
