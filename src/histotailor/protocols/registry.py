"""Each protocol's class, by its name in params.yaml."""

from histotailor.protocols.base import EvaluationProtocol
from histotailor.protocols.cluster import ClusterVote
from histotailor.protocols.finetune import FineTuning
from histotailor.protocols.linear import LinearProbe

PROTOCOLS: dict[str, type[EvaluationProtocol]] = {
    "finetune": FineTuning,
    "linear": LinearProbe,
    "cluster": ClusterVote,
}
