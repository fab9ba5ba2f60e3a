"""The bytes of an annotation file, plain or packed with gzip or ZIP, within limits."""

import gzip
import io
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import IO

from histotailor.cohort.annotations.shapes import UnreadableError, quoted
from histotailor.cohort.annotations.suffixes import UNPACKED, UNREADABLE, XML

MOST_BYTES = 300_000_000
MOST_VERTICES = 2_000_000
CHUNK_BYTES = 1 << 22
GZIP_MAGIC, ZIP_MAGIC = b"\x1f\x8b", b"PK"
ZIP_ENCRYPTED = 1  # a bit of a member's flags


def contents(path: Path) -> tuple[str, bytes]:
    """The lower-case name and the bytes of the file, or of the one that is packed in it."""
    name = path.name.lower().removesuffix(".gz").removesuffix(".zip")
    with path.open("rb") as file:
        # The ending does not tell: a browser may unpack a download and leave its name.
        magic = file.peek(2)[:2]
        try:
            if magic == ZIP_MAGIC:
                with zipfile.ZipFile(file) as archive, archive.open(member := _member(archive)) as stream:
                    return member.filename.lower(), _read_within_limits(stream, member.filename.lower())
            return name, _read_within_limits(gzip.open(file) if magic == GZIP_MAGIC else file, name)
        except (OSError, EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error):
            if magic not in (GZIP_MAGIC, ZIP_MAGIC):
                raise
            cause = "it cannot be unpacked, since it is damaged or cut short"
            raise UnreadableError(cause, "Copy or export it again.") from None


def _member(archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    """The archive's one annotation file. Several could be several slides', so they are never merged."""
    paths = {member: PurePosixPath(member.filename.lower()) for member in archive.infolist()}
    # macOS adds a hidden twin of each file.
    suffixes = {member: path.suffix for member, path in paths.items() if not path.name.startswith(".")}
    members = [member for member, suffix in suffixes.items() if suffix in UNPACKED]
    if len(members) > 1:
        raise UnreadableError(
            f"it holds {len(members)} annotation files", "Unpack it, and name each file after its slide."
        )
    if not members:
        for member, suffix in suffixes.items():
            if suffix in UNREADABLE:
                cause = f"it holds {quoted(member.filename)}, in a program's own format"
                raise UnreadableError(cause, UNREADABLE[suffix])
        raise UnreadableError("it holds no GeoJSON or XML file", "Unpack it, or move it away.")
    if members[0].flag_bits & ZIP_ENCRYPTED:
        raise UnreadableError("it needs a password", "Unpack it.")
    # Python unpacks the other methods with no bound on memory, or not at all.
    if members[0].compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise UnreadableError("it is packed by another method than Deflate", "Unpack it.")
    return members[0]


def _read_within_limits(stream: IO[bytes] | gzip.GzipFile, name: str) -> bytes:
    """Reads a stream, counting bytes and vertices as it goes.

    An archive may misstate its size, and a vertex takes a few hundred bytes once it is parsed.
    """
    vertex_mark = b"<" if name.endswith(XML) else b"["
    data, vertices = io.BytesIO(), 0
    while chunk := stream.read(CHUNK_BYTES):
        vertices += chunk.count(vertex_mark)
        if vertices > MOST_VERTICES or data.tell() + len(chunk) > MOST_BYTES:
            cause = f"it is over the limit of {MOST_VERTICES:,} vertices or {MOST_BYTES // 10**6} MB unpacked"
            raise UnreadableError(cause, "Export the annotations without detections, or simplify them.")
        data.write(chunk)
    if not data.tell():
        raise UnreadableError("it is empty", "Export it again.")
    return data.getvalue()
