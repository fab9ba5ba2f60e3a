"""Makes one method's encoder. All that is learnt without labels is learnt here, whitening too."""

from histotailor.problems import Problem
from histotailor.report.pictures import Examples
from histotailor.study import paths
from histotailor.study.encoders import make_encoder
from histotailor.study.study import Study
from histotailor.terminal import report


def run(study: Study, method: str) -> None:
    make_encoder(study, method, out := paths.PRETRAIN / method)
    is_trained_here = study.params.methods[method].task and study.hardware.device.ranks.is_main
    if is_trained_here and (warning := Examples.load(out / paths.EXAMPLES).warning):
        report([Problem(f"methods.{method}", warning, blocks=False)])
