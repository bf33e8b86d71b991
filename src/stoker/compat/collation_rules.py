"""Whether torch's default collation still follows its own rules."""

from collections.abc import Iterable
from typing import Any

from torch.utils.data._utils import collate


def changed_rule(kinds: Iterable[Any]) -> str | None:
    """The name of one of these types that the user has given another rule, or taken one from."""
    rules = collate.default_collate_fn_map
    for key, rule in rules.items():
        if not _is_original(key, rule):
            for kind in kinds:
                if issubclass(kind, key):
                    return kind.__name__
    missing = _ORIGINAL.keys() - {_name(key) for key in rules}
    return min(missing, default=None)


def _is_original(key: type | tuple[type, ...], rule: object) -> bool:
    is_stokers = getattr(rule, "__module__", "").startswith("stoker.")  # A worker's, for tensors.
    return is_stokers or rule is getattr(collate, _ORIGINAL.get(_name(key), ""), None)


def _name(key: type | tuple[type, ...]) -> str:
    return key.__name__ if isinstance(key, type) else "NumPy's scalars"


_ORIGINAL = {
    "Tensor": "collate_tensor_fn",
    "ndarray": "collate_numpy_array_fn",
    "NumPy's scalars": "collate_numpy_scalar_fn",
    "float": "collate_float_fn",
    "int": "collate_int_fn",
    "str": "collate_str_fn",
    "bytes": "collate_str_fn",
}
