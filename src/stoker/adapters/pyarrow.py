"""pyarrow."""

from stoker.adapters.base import Adapter


class PyArrow(Adapter):
    roles = {"read": "parquet|dataset"}


ADAPTER = PyArrow
