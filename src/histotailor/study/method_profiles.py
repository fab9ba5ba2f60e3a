"""What only building a method can tell. That imports torch, so it is done once for each change to them."""

import json
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from histotailor.problems import Problems
from histotailor.study.study import Study

PROFILES = "profiles.json"


class MethodProfile(NamedTuple):
    tile_set: str  # the set that its task learns from; empty with no task
    needs_ihc: bool
    parameter_count: int
    feature_count: int
    teacher_passes: int
    flops: int  # of one pass of one input: see `EncoderSettings.size_px`


def stored_profiles(study: Study, code: dict[str, str]) -> dict[str, MethodProfile]:
    params = study.params
    entry = study.store("method_profiles").resumable(
        (
            params.methods,
            params.encoder,
            params.tile.size_px,
            {n: code[f"pretrain-{n}"] for n in params.methods},
        ),
        lambda folder: Path(folder, PROFILES).write_text(json.dumps(build_methods(study))),
    )
    return {
        name: MethodProfile(*values) for name, values in json.loads((entry / PROFILES).read_text()).items()
    }


def build_methods(study: Study) -> dict[str, MethodProfile]:
    """Refuses a method that cannot be built."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    from histotailor.models.encoder import Encoder
    from histotailor.study import tasks

    problems, profiles = Problems(), {}
    for name in study.params.with_teachers():
        with problems.gathering():
            kind, options = (
                tasks.task_of(study.params, name) if study.params.method(name).task else (None, None)
            )
            settings = tasks.context(study, name).encoder
            if settings.weights_path:  # the user's own weights may not fit
                encoder = Encoder(settings)
            else:
                with torch.device("meta"):  # nothing is fetched
                    encoder = Encoder(settings.model_copy(update={"pretrained": False}))
            size_px = settings.size_px or study.params.tile.size_px
            # A network that cannot run without values only goes without an estimate of its time.
            with FlopCounterMode(display=False) as counter, torch.no_grad(), suppress(Exception):
                encoder.to("meta").eval().of_variant(torch.zeros(1, 3, size_px, size_px, device="meta"), 0)
            weights = sum(map(torch.numel, encoder.parameters()))
            tiles, needs_ihc = (kind.tiles, kind.needs_ihc) if kind else ("", False)
            passes = getattr(options, "teacher_passes", 0)
            profiles[name] = MethodProfile(
                tiles, needs_ihc, weights, encoder.features, passes, counter.get_total_flops()
            )
    problems.stop_if_blocked()
    return profiles
