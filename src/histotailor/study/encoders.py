"""Makes a method's encoder: its network, its whitening, and the record of what it saw and cost."""

import json
from pathlib import Path

import pandas as pd

from histotailor.models.card import CARD, EncoderCard
from histotailor.store import atomic_path, draft_path, link
from histotailor.study import paths, tasks
from histotailor.study.costs import Cost
from histotailor.study.pretraining import pretrained_network, starting_network
from histotailor.study.study import Study
from histotailor.study.whitening import add_whitening


def make_encoder(study: Study, method: str, out: Path) -> None:
    """Every rank calls this, and the main one fills `out`. Whatever the store has is not made again."""
    if not (teacher := study.params.method(method).teacher):
        _assemble(study, method, out)
        return
    from histotailor.study.teaching import teacher_targets

    # DVC cannot tell that one method needs another, so the teacher comes from the store.
    ranks = study.hardware.device.ranks
    with draft_path(study.store_folder("pretrain")) as teacher_folder:
        make_encoder(study, teacher, teacher_folder)
        passes = tasks.task_of(study.params, method)[1].model_dump()["teacher_passes"]
        targets = ranks.is_main and teacher_targets(study, teacher_folder, _tile_size_um(), passes)
        _assemble(study, method, out, teacher_folder, ranks.broadcast(targets or None))


def _assemble(
    study: Study, method: str, out: Path, teacher_folder: Path | None = None, targets: Path | None = None
) -> None:
    params, size_um = study.params, _tile_size_um()
    settings, has_task = params.encoder_of(method), bool(params.method(method).task)
    if has_task:
        network = pretrained_network(study, method, targets)
    else:
        network = starting_network(study, method) if study.hardware.device.ranks.is_main else None
    if not network:  # another rank writes it
        return
    link(network, out)
    sources = [network, *filter(None, (teacher_folder, targets))]

    # Files in `out` are links into the store, so they are replaced and never written in place.
    (out / CARD).unlink()
    encoder = EncoderCard.load(network).encoder
    licence = encoder.licence
    if teacher_folder and (taught := EncoderCard.load(teacher_folder).encoder.licence):
        licence = f"{licence or 'none of its own'}; distilled from {params.method(method).teacher} ({taught})"
    # A change in the scale of tile images reruns only whitening, so only then can the card state that scale.
    knows_scale = settings.is_whitened or (has_task and size_um == params.tile.size_um)
    EncoderCard(
        encoder=encoder.model_copy(update={"whiten": settings.whiten, "licence": licence}),
        size_um=size_um if knows_scale else None,
        size_px=params.tile.size_px,
    ).save(out)

    seen = [pd.read_parquet(folder / paths.SEEN) for folder in sources if (folder / paths.SEEN).exists()]
    if settings.is_whitened:
        whitening, patches = add_whitening(study, method, out, size_um)
        sources.append(whitening)
        seen.append(patches.index[["patient", "source"]])
    if seen:
        with atomic_path(out / paths.SEEN) as draft:
            pd.concat(seen).astype("str").drop_duplicates().to_parquet(draft, index=False)
        Cost.of(sources).save(out)


def _tile_size_um() -> float | None:
    return json.loads(paths.TILE_SIZE.read_bytes())
