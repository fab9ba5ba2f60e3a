"""The user's own files that an encoder starts from."""

from pathlib import Path

from histotailor.models.settings import LOCAL_DIR, EncoderSettings
from histotailor.problems import refusal
from histotailor.store import digest
from histotailor.study.study import Study


def with_local_path(study: Study, encoder: EncoderSettings) -> EncoderSettings:
    """With the path of its weights on this machine."""
    if not encoder.weights_path:
        return encoder
    path = str(study.resolve(encoder.weights_path).absolute())
    return encoder.model_copy(
        update={"checkpoint": path} if encoder.checkpoint else {"name": LOCAL_DIR + path}
    )


def checkpoint_contents(study: Study, encoder: EncoderSettings) -> list[str]:
    """The hashes of the user's files that it starts from. They are read whole: one layer may differ."""
    if not encoder.weights_path:
        return []
    path = study.resolve(encoder.weights_path)
    try:
        return list(map(digest, sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path]))
    except OSError as error:
        raise refusal(
            path, f"cannot be read ({error.strerror})", "Correct the encoder's checkpoint."
        ) from None
