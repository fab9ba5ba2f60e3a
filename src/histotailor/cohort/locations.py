"""Where a cohort's files are on this machine."""

from pathlib import Path
from typing import NamedTuple


class CohortLocations(NamedTuple):
    """The folders or tables that cohort.slides and cohort.labels name."""

    slides: Path | None
    labels: Path | None

    def locate(self, location: str, is_slide: bool) -> Path:
        listed = (self.slides if is_slide else self.labels) or Path()
        return (listed.parent if listed.is_file() else listed) / location
