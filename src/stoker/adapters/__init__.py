"""All that stoker knows of a library, in one place for each.

A built-in adapter is the module here that has its library's import name, in lower case. Another
package names its own in the entry point group `stoker.adapters`, under that import name.
"""

from stoker.adapters.base import Adapter, Consumer, Fusing, PureCall, Role
from stoker.adapters.registry import adapter_for, loaded, translator_of

__all__ = [
    "Adapter",
    "Consumer",
    "Fusing",
    "PureCall",
    "Role",
    "adapter_for",
    "loaded",
    "translator_of",
]
