"""Studies on the test cluster."""

import json
import re
import subprocess
import time

from dvc_study import environment

NAMESPACE = "histotailor"


def kubectl(*arguments, given=None):
    command = ["kubectl", "--namespace", NAMESPACE, *map(str, arguments)]
    return subprocess.run(command, input=given, text=True, stdout=subprocess.PIPE, check=True).stdout


def apply(*objects):
    kubectl("apply", "--filename=-", given=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))


def configure(study, settings, wandb="disabled", **changes):
    cluster = settings | changes | {"jobs": settings["jobs"] | changes.get("jobs", {})}
    local = {"workers": 1, "device": "cpu", "wandb": {"mode": wandb}, "cluster": cluster}
    (study / "local.yaml").write_text(json.dumps(local))


def submitted(output):
    return sorted(re.findall(r"^[\d:]+ (\S+): submitted", output, re.M))


def until(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.2)
    return found


def pod_of(stage):
    """The name of the running pod of a stage, or of the driver."""
    jobs = json.loads(kubectl("get", "jobs", "--output=json"))["items"]
    (job,) = (
        job["metadata"]["name"]
        for job in jobs
        if job["metadata"]["annotations"].get("histotailor/stage") == stage
    )
    options = [f"--selector=job-name={job}", "--field-selector=status.phase=Running"]
    return kubectl("get", "pods", *options, "--output=jsonpath={.items[0].metadata.name}")


class Terminal:
    """A `histotailor cluster` command that runs while the test goes on."""

    def __init__(self, study, *arguments):
        self._file = study.parent / f"terminal-{time.monotonic_ns()}"
        with self._file.open("w") as file:
            command = ["histotailor", "cluster", *arguments]
            self.process = subprocess.Popen(
                command, cwd=study, env=environment(study), stdout=file, stderr=file
            )

    @property
    def output(self):
        return self._file.read_text()

    def shows(self, pattern):
        until(lambda: self.process.poll() is not None or re.search(pattern, self.output))
        assert re.search(pattern, self.output), self.output

    def ends(self, status):
        assert self.process.wait(400) == status, self.output
        assert "Traceback" not in self.output, self.output
        return self.output
