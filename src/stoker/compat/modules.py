"""Whether calling a module does more than its `forward`."""

from torch import nn
from torch.nn.modules import module


def has_hooks(candidate: object) -> bool:
    return isinstance(candidate, nn.Module) and bool(
        candidate._forward_hooks
        or candidate._forward_pre_hooks
        or module._global_forward_hooks
        or module._global_forward_pre_hooks
    )
