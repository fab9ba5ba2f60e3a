"""Gives one method's frozen protocols the features that they need. No place is embedded twice."""

from histotailor.store import link
from histotailor.study import paths
from histotailor.study.features import MethodFeatures
from histotailor.study.labelled import LabelledInfo
from histotailor.study.methods import method_settings
from histotailor.study.study import Study


def run(study: Study, method: str) -> None:
    settings, about, out = method_settings(study.params, method), LabelledInfo.load(), paths.FEATURES / method
    if not (about.classes and settings.has_frozen_protocol):
        paths.write_placeholder(out, "Features are needed only for labels under a frozen protocol.")
        return
    features = MethodFeatures(study, method, paths.PRETRAIN / method, about.size_um)
    for name, file in features.of_labelled().items():
        link(file, out / "labelled" / name)
    for name, file in features.of_patches().items() if settings.fits_on_unlabelled else ():
        link(file, out / "patches" / name)
