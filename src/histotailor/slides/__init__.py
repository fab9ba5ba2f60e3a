"""Reading slides and tile images by scale, finding their tissue, and cutting them up."""

from histotailor.slides.slide import Slide

__all__ = ["Slide"]
