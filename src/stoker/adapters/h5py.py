"""h5py."""

from stoker.adapters.base import Adapter


class H5py(Adapter):
    roles = {"read": "_hl/(dataset|selections)"}
    advice = {
        "slow-dataset-code": "Open the file once in each worker, on first use, and keep it open."
    }


ADAPTER = H5py
