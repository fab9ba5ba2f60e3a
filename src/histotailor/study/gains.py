"""The table of what each kind of pretraining gained and cost in this study."""

from collections.abc import Mapping

import pandas as pd

from histotailor.evaluation.ensemble import member_protocols
from histotailor.evaluation.gains import gains
from histotailor.evaluation.settings import ENSEMBLE
from histotailor.evaluation.statistics import Entry, Replicates
from histotailor.study import paths
from histotailor.study.config import Params
from histotailor.study.controls import control_of
from histotailor.study.costs import Cost
from histotailor.study.methods import method_settings, methods_on_he


def gain_table(
    params: Params, samples: Mapping[tuple[str, str], Mapping[Entry, Replicates]], scores: pd.DataFrame
) -> pd.DataFrame:
    """An ensemble has a control if all its members have the same one, and it costs what they all do."""
    methods = {name: method_settings(params, name) for name in params.methods}
    members = params.ensemble.members or methods_on_he(params)
    controls: dict[Entry, str | None] = {}
    for name, method in methods.items():
        for protocol in method.protocols:
            # Only the linear probe is whitened.
            is_pretrained_here = method.has_task or (method.encoder.is_whitened and protocol == "linear")
            if (control := control_of(params, name, protocol)) or is_pretrained_here:
                controls[name, protocol] = control
    for joint, line_up in member_protocols({name: methods[name].protocols for name in members}).items():
        # The control may be a member itself, and then it stands for itself.
        shared = {controls.get(member) or member[0] for member in line_up.items()}
        if len(shared) == 1 and set(line_up) != shared and set(line_up.values()) == {joint}:
            controls[ENSEMBLE, joint] = shared.pop()

    table = gains(samples, controls, scores.groupby("budget").labels.mean().to_dict())
    costs = [
        Cost.of(paths.PRETRAIN / name for name in (members if method == ENSEMBLE else [method]))
        for method in table.method
    ]
    return table.assign(minutes=[cost.minutes for cost in costs], hardware=[cost.hardware for cost in costs])
