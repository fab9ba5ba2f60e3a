"""Downloads the weights that the methods name."""

import os
from pathlib import Path

from histotailor.study.methods import method_settings
from histotailor.study.study import Study
from histotailor.terminal import console


def fetch(study: Study, folder: Path) -> None:
    os.environ.update(HF_HUB_CACHE=str(folder), HF_HUB_OFFLINE="0")
    from histotailor.models.encoder import Encoder  # the hub's client reads its settings when it is imported

    for name in study.params.with_teachers():
        settings = method_settings(study.params, name).encoder
        if not settings.weights_path and (settings.pretrained or settings.library == "transformers"):
            Encoder(settings)
            console.print(f"{name}: {settings.name}")
    console.print(f"Copy {folder} to the other machine, and name it as `weights` in local.yaml there.")
