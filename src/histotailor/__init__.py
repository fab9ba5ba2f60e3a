"""Learn from pathology slides with few labels. docs/python.md shows these names in use."""

from typing import TYPE_CHECKING

import lazy_loader

if TYPE_CHECKING:
    from histotailor.inference.mapping import map_slide as map_slide
    from histotailor.models.model import Model as Model
    from histotailor.problems import InputError as InputError
    from histotailor.slides.slide import Slide as Slide
    from histotailor.stain.vahadane import separate as separate
    from histotailor.study.results import load_results as load_results

# Lazy, so that the commands import only what they use.
__getattr__, __dir__, __all__ = lazy_loader.attach(
    __name__,
    submod_attrs={
        "inference.mapping": ["map_slide"],
        "models.model": ["Model"],
        "study.results": ["load_results"],
        "problems": ["InputError"],
        "slides.slide": ["Slide"],
        "stain.vahadane": ["separate"],
    },
)
