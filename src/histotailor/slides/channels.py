"""Which of a file's channels are red, green and blue, and whether it is a brightfield image at all."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from histotailor.slides.formats import Unsupported

COLOUR_WORDS = (
    {"r", "red", "rot", "rouge"},
    {"g", "green", "grün", "vert"},
    {"b", "blue", "blau", "bleu"},
)
DYES = re.compile(
    r"dapi|hoechst|fitc|tritc|[gryc]fp|mcherry|alexa|texas|rhodamin|fluoresc|\b(?:cy|af|opal|atto) ?\d", re.I
)
BRIGHTFIELD_ONLY = "Only brightfield colour images can be used: exclude it."
DARK, LIGHT = 50, 170


class Channel(NamedTuple):
    """What a file says of one channel."""

    name: str = ""
    colour: tuple[int, ...] = ()  # the red, green and blue that a viewer shows it in
    is_fluorescent: bool = False


def rgb_order(channels: Sequence[Channel], count: int, is_rgb: bool) -> list[int]:
    """The indices of the red, green and blue channels: by name, else by display colour, else in order.

    `is_rgb` is whether the TIFF's own tags call the channels red, green and blue.
    """
    names = [channel.name for channel in channels]
    listed = f" ({', '.join(names)})" if any(names) else ""
    if any(channel.is_fluorescent or DYES.search(channel.name) for channel in channels):
        raise Unsupported(f"is a fluorescence image{listed}, and not brightfield", BRIGHTFIELD_ONLY)
    if len(channels) == count:
        for primaries in (
            list(map(_primary_by_name, names)),
            [_primary_by_colour(channel.colour) for channel in channels],
        ):
            if all(primaries.count(primary) == 1 for primary in range(3)) and count <= 4:
                return [primaries.index(primary) for primary in range(3)]
    # Names such as "Channel 1" and "Channel 2" say nothing, while different words name stains or markers.
    are_numbered = len({re.sub(r"[\W\d_]", "", name) for name in names}) <= 1
    if is_rgb or (count in (3, 4) and are_numbered):
        return [0, 1, 2]
    cause = f"has {count} channel{'s' * (count > 1)}{listed}, and not the red, green and blue of brightfield"
    raise Unsupported(cause, BRIGHTFIELD_ONLY)


def _primary_by_name(name: str) -> int | None:
    words = set(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))
    primaries = [primary for primary, colour_words in enumerate(COLOUR_WORDS) if words & colour_words]
    return primaries[0] if len(primaries) == 1 else None


def _primary_by_colour(colour: tuple[int, ...]) -> int | None:
    primaries = [primary for primary, value in enumerate(colour) if value > max(colour) / 2]
    return primaries[0] if len(primaries) == 1 else None


def require_bright(sample: np.ndarray) -> None:
    """Refuses fluorescence that the metadata does not reveal, from a sample of uint8 pixels [..., 3].

    A scanner's black fill is dark too, but much of what it surrounds is glass.
    """
    is_dark = sample.mean(-1) < DARK
    is_signal = ~is_dark | (sample.max(-1) > DARK)
    if is_dark.mean() > 0.5 and is_signal.any() and (sample[is_signal].min(-1) > LIGHT).mean() < 0.2:
        cause = "has a dark background, as fluorescence does, and is not brightfield"
        raise Unsupported(cause, BRIGHTFIELD_ONLY)
