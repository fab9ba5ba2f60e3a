"""Views: the ways in which one place on a slide is cut for the methods that look at it."""

from typing import NamedTuple, Self


class View(NamedTuple):
    stain: str  # he or ihc
    size_px: int

    def __str__(self) -> str:
        return f"{self.stain}-{self.size_px}"

    @classmethod
    def all_in(cls, text: str) -> list[Self]:
        """From "he-224 ihc-224"."""
        return [cls(stain, int(size)) for stain, size in (name.split("-") for name in text.split())]
