"""webdataset."""

from stoker.adapters.webdataset.profiling import Profiling


class WebDataset(Profiling):
    pass


ADAPTER = WebDataset
