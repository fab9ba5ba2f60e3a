"""Each protocol's class, by its name in params.yaml.

A new protocol also goes in `ProtocolName`, a new kind of head in models/heads.py, and any settings of its own
in `FinetuneSettings`, which every protocol is given.
"""

from histotailor.protocols.base import EvaluationProtocol
from histotailor.protocols.cluster import ClusterVote
from histotailor.protocols.finetune import FineTuning
from histotailor.protocols.linear import LinearProbe

PROTOCOLS: dict[str, type[EvaluationProtocol]] = {
    "finetune": FineTuning,
    "linear": LinearProbe,
    "cluster": ClusterVote,
}
