"""The file of features: an Arrow IPC file with an id and a vector in each row. See docs/formats.md."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from histotailor.problems import refusal

VERSION = 1
VERSION_KEY = b"histotailor.features"


def write_features(path: Path, ids: np.ndarray, vectors: np.ndarray) -> None:
    """From uint64 [N] and [N, features]."""
    values = np.ascontiguousarray(vectors, np.float32).ravel()
    column = pa.FixedSizeListArray.from_arrays(values, vectors.shape[1])
    batch = pa.record_batch({"id": ids, "features": column}, metadata={VERSION_KEY: str(VERSION)})
    with pa.ipc.new_file(path, batch.schema) as writer:
        writer.write_batch(batch)


def read_features(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """The ids [N] and the vectors [N, features], mapped into memory and not copied."""
    with pa.memory_map(str(path)) as file:
        batch = pa.ipc.open_file(file).get_batch(0)
    version = (batch.schema.metadata or {}).get(VERSION_KEY, b"none").decode()
    if version != str(VERSION):
        cause = f"has features of format {version}, and this release reads format {VERSION}"
        raise refusal(path, cause, "Upgrade histotailor.")
    column = batch["features"]
    return batch["id"].to_numpy(), column.values.to_numpy().reshape(-1, column.type.list_size)
