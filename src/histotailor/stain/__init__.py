"""Separation of haematoxylin and eosin."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from histotailor.stain.vahadane import Separation as Separation
    from histotailor.stain.vahadane import separate as separate

# Lazy, so that reading this package's settings does not import torch.
__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, [], {"vahadane": ["Separation", "separate"]})
