"""What a Job is doing, and whether waiting for it can help."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from histotailor.cluster.manifests import CONTAINER, GPU, TEMPLATE, Object
from histotailor.problems import refusal
from histotailor.study.config import ClusterSettings

IMAGE_FAULTS = ("ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")


class State(NamedTuple):
    """A Job's state. A `queued` Job waits for its turn, which may take hours.

    A `stuck` Job may recover, as when a node is being added, but is given only a short wait.
    """

    kind: Literal["starting", "queued", "stuck", "running", "done", "failed"]
    cause: str = ""
    fix: str = ""


def container_state(pod: Object) -> Object:
    """The state of the pod's main container: waiting, running or terminated."""
    containers = pod["status"].get("containerStatuses", ())
    return next((container["state"] for container in containers if container["name"] == CONTAINER), {})


def _condition(job_or_pod: Object, kind: str, value: str = "True") -> Object:
    conditions = job_or_pod.get("status", {}).get("conditions", ())
    return next((entry for entry in conditions if (entry["type"], entry["status"]) == (kind, value)), {})


def state(job: Object, pods: list[Object], warnings: Callable[[Object], list[Object]]) -> State:
    stage, spec = job["metadata"]["annotations"]["histotailor/stage"], job["spec"]
    section = f"under {stage.partition('@')[0]} in {TEMPLATE}"
    ended = [
        (pod, container_state(pod)["terminated"]) for pod in pods if "terminated" in container_state(pod)
    ]
    # The container says that it is done a second or two before the Job does.
    indexes = {
        pod["metadata"].get("annotations", {}).get("batch.kubernetes.io/job-completion-index")
        for pod, termination in ended
        if termination["exitCode"] == 0
    }
    if len(indexes) >= spec.get("completions", 1) or _condition(job, "Complete"):
        return State("done")
    for pod, termination in ended:
        if termination.get("reason") == "OOMKilled" and termination["exitCode"]:
            limit = pod["spec"]["containers"][0]["resources"].get("limits", {}).get("memory", "the node's")
            return State("failed", f"ran out of memory ({limit})", f"Raise its memory {section}.")
        if termination.get("reason") == "StartError":
            return State("failed", f"could not start ({termination.get('message')})", "Check cluster.image.")
    if failure := _condition(job, "FailureTarget") or _condition(job, "Failed"):
        if failure["reason"] == "PodFailurePolicy":
            return State("failed", "failed, as its log says above")
        return State(
            "failed", f"failed ({failure['message']})", f"Its log is above. Its limits are {section}."
        )
    if spec.get("suspend"):
        return State(
            "queued", "its queue has not admitted it", f"Check the queue's name and quota, {section}."
        )

    live = [
        pod for pod in pods if pod["status"]["phase"] != "Failed" and "terminated" not in container_state(pod)
    ]
    states = [_pod_state(pod, section, warnings) for pod in live] or [_without_pods(job, section, warnings)]
    precedence = ("failed", "running", "stuck", "queued", "starting")
    return min(states, key=lambda pod_state: precedence.index(pod_state.kind))


def _without_pods(job: Object, section: str, warnings: Callable[[Object], list[Object]]) -> State:
    if not (events := [event for event in warnings(job) if event["reason"] == "FailedCreate"]):
        return State("starting")
    # The message names the pod that was tried, which differs each time.
    message = events[-1]["message"].rpartition("is forbidden: ")[2]
    if "exceeded quota" in message:
        fix = f"Lower its resources {section} or cluster.parallel, or have the ResourceQuota raised."
        return State("stuck", message, fix)
    return State("failed", f"its pod was refused: {message}", f"Correct {TEMPLATE}, or apply k8s/base.")


def _pod_state(pod: Object, section: str, warnings: Callable[[Object], list[Object]]) -> State:
    if "running" in container_state(pod):
        return State("running")
    if unscheduled := _condition(pod, "PodScheduled", "False"):
        message = unscheduled.get("message", "")
        cause = re.split(" preemption:| no new claims", message)[0].strip(" .")
        if "persistentvolumeclaim" in message.lower():
            fix = f"Create the claim (k8s/overlays), or change its name in {TEMPLATE}."
            return State(
                "failed" if "not found" in message else "stuck", f"a volume is missing: {cause}", fix
            )
        fix = f"Change its resources, nodeSelector or tolerations {section}."
        # The scheduler looks for victims only on a node that would have room if it were empty.
        if "No preemption victims" in message:
            return State("queued", f"no {'GPU' if GPU in message else 'node'} is free: {cause}", fix)
        return State(
            "stuck", f"no node {'has the GPUs that it asks for' if GPU in message else 'fits'}: {cause}", fix
        )
    waiting = container_state(pod).get("waiting", {})
    if waiting.get("reason") in IMAGE_FAULTS:
        cause = f"its image cannot be pulled: {waiting.get('message')}"
        return State(
            "failed", cause, f"Check cluster.image in local.yaml, and imagePullSecrets in {TEMPLATE}."
        )
    if waiting.get("reason") in ("CreateContainerConfigError", "CreateContainerError"):
        return State(
            "failed", f"cannot start: {waiting.get('message')}", f"Create it, or correct {TEMPLATE}."
        )
    for event in warnings(pod)[-1:]:
        if event["reason"] != "FailedScheduling":
            return State("stuck", event["message"], f"Create what it lacks, or correct {TEMPLATE}.")
    return State("starting")


@dataclass
class JobWatcher:
    """Follows one Job's states, says when they change, and gives up when a wait has gone on too long."""

    name: str
    settings: ClusterSettings
    say: Callable[[str], None]
    last: State = field(default=State("starting"))
    since: float = field(default_factory=time.monotonic)

    def update(self, now: State) -> None:
        if now.kind != self.last.kind:
            self.since = time.monotonic()
            if now.kind in ("queued", "stuck"):
                self.say(f"{self.name}: waiting: {now.cause}")
        self.last = now
        limits = {
            "failed": (-1, ""),
            "stuck": (self.settings.wait_seconds, " To wait longer, raise cluster.wait_seconds."),
            "queued": (3600 * self.settings.queue_hours, " To wait longer, raise cluster.queue_hours."),
            # A large image takes minutes to pull.
            "starting": (self.settings.wait_seconds + 1800, "See `kubectl describe pods`."),
        }
        if now.kind in limits and time.monotonic() - self.since > limits[now.kind][0]:
            raise refusal(self.name, now.cause or "has not started", now.fix + limits[now.kind][1])
