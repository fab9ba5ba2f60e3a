"""Makes one method's encoder. All that is learnt without labels is learnt here, whitening too."""

import json

import pandas as pd

from histotailor.models.card import CARD, EncoderCard
from histotailor.problems import Problem
from histotailor.report.pictures import Examples
from histotailor.store import atomic_path, link
from histotailor.study import paths
from histotailor.study.pretraining import pretrained_network, starting_network
from histotailor.study.study import Study
from histotailor.study.whitening import add_whitening
from histotailor.terminal import report


def run(study: Study, method: str) -> None:
    params, out = study.params, paths.PRETRAIN / method
    settings, has_task = params.encoder_of(method), bool(params.methods[method].task)
    if has_task:
        network = pretrained_network(study, method)
    else:
        network = starting_network(study, method) if study.hardware.device.ranks.is_main else None
    if not network:  # another rank writes it
        return
    link(network, out)

    # Files in `out` are links into the store, so they are replaced and never written in place.
    (out / CARD).unlink()
    size_um = json.loads(paths.TILE_SIZE.read_bytes())
    # A change in the scale of tile images reruns only whitening, so only then can the card state that scale.
    knows_scale = settings.is_whitened or (has_task and size_um == params.tile.size_um)
    encoder = EncoderCard.load(network).encoder.model_copy(update={"whiten": settings.whiten})
    EncoderCard(encoder=encoder, size_um=size_um if knows_scale else None, size_px=params.tile.size_px).save(
        out
    )
    if settings.is_whitened:
        seen = [add_whitening(study, method, out, size_um).index[["patient", "source"]]]
        seen += [pd.read_parquet(out / paths.SEEN)] if has_task else []
        with atomic_path(out / paths.SEEN) as draft:
            pd.concat(seen).astype("str").drop_duplicates().to_parquet(draft, index=False)
    if has_task and (warning := Examples.load(out / paths.EXAMPLES).warning):
        report([Problem(f"methods.{method}", warning, blocks=False)])
