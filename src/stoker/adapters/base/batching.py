"""Which of a library's datasets and collators can work on whole batches."""

from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from stoker.columns.guards import Guards


class Tables(Protocol):
    """How the evaluator of `__getitem__` follows a library's tables. Each raises NotKnown."""

    def owns(self, value: Any) -> bool: ...

    def attribute(self, owner: Any, name: str, guards: "Guards") -> Any: ...

    def subscript(self, owner: Any, key: Any, guards: "Guards") -> Any: ...

    def call(self, function: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any: ...

    def as_array(self, value: Any) -> Any: ...


class Batches:
    def tables(self) -> Tables | None:
        return None
