"""The Kubernetes API, with retries, and with its errors turned into messages that say what to do.

Objects stay plain dictionaries: the client's typed models would reject a `cpu: 4` that Kubernetes takes.
"""

import json
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO, Self

from kubernetes import client, config
from kubernetes.stream.ws_client import ERROR_CHANNEL, WSClient, get_websocket_url
from urllib3.exceptions import HTTPError
from websocket import WebSocketBadStatusException, WebSocketException

from histotailor.cluster.manifests import CONTAINER, TEMPLATE, Object
from histotailor.problems import InputError, refusal
from histotailor.study.config import ClusterSettings

RETRY_SECONDS = 300
CHUNK = 1 << 20
FIXES = {
    401: "Log in to the cluster again.",
    403: "Apply k8s/base, and bind users to the role histotailor-user as docs/cluster.md shows.",
    404: "Apply k8s/base, or change cluster.namespace in local.yaml.",
}


class Gone(Exception):
    """The object does not exist, or the connection to a pod was lost."""


class Api:
    def __init__(self, namespace: str, context: str = "") -> None:
        self.namespace, self.context = namespace, context
        self._client = client.ApiClient()
        self._has_answered = False

    @classmethod
    def from_outside(cls, settings: ClusterSettings) -> Self:
        try:
            config.load_kube_config(context=settings.context)
            return cls(settings.namespace, settings.context or config.list_kube_config_contexts()[1]["name"])
        except config.ConfigException as error:
            fix = "Set KUBECONFIG, or cluster.context in local.yaml."
            raise refusal("kubeconfig", f"names no usable cluster ({error})", fix) from None

    @classmethod
    def from_inside(cls, settings: ClusterSettings) -> Self:
        config.load_incluster_config()
        return cls(settings.namespace)

    def _request(
        self, method: str, path: str, query: list[tuple[str, Any]], body: Object | None = None
    ) -> Any:
        group = "apis/batch/v1" if path.startswith("jobs") else "api/v1"
        return self._client.param_serialize(
            method,
            f"/{group}/namespaces/{self.namespace}/{path}",
            query_params=query,
            header_params={"Content-Type": "application/json"},
            body=body,
            auth_settings=["BearerToken"],
        )

    def _call(
        self, method: str, path: str, body: Object | None = None, timeout_s: float = 30, **query: object
    ) -> Any:
        """Sends a request. If the cluster has answered before, an outage is retried for RETRY_SECONDS."""
        start = time.monotonic()
        while True:
            try:
                _, url, headers, payload, _ = self._request(method, path, list(query.items()), body)
                response = self._client.call_api(
                    method, url, headers, payload, _request_timeout=(30, timeout_s)
                ).response
                self._has_answered = True
                if response.status < 400 or response.status == 409:  # an earlier try got through
                    return response
                if response.status == 404 and not body:
                    raise Gone
                if response.status < 500 and response.status != 429:
                    raise self._refusal(response.status, response.data.decode())
                failure: object = response.reason
            except (HTTPError, client.ApiException) as error:
                failure = " ".join(str(error).split())
            if not self._has_answered or time.monotonic() - start > RETRY_SECONDS:
                fix = "Check the connection, and cluster.context in local.yaml. A run goes on meanwhile."
                raise refusal(f"cluster '{self.context}'", f"does not answer ({failure})", fix)
            time.sleep(2)

    def _refusal(self, status: int, message: str) -> InputError:
        with suppress(ValueError, KeyError):
            message = json.loads(message)["message"]
        fix = FIXES.get(status, f"Correct {TEMPLATE}.")
        if "exceeded quota" in message:
            fix = "Lower cluster.parallel, or have the namespace's ResourceQuota raised."
        return refusal(f"namespace '{self.namespace}'", f"the cluster refused: {message}", fix)

    def jobs(self, labels: str) -> list[Object]:
        return self._call("GET", "jobs", labelSelector=labels).json()["items"]

    def pods(self, labels: str) -> list[Object]:
        """Oldest first."""
        pods = self._call("GET", "pods", labelSelector=labels).json()["items"]
        return sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"])

    def warnings(self, about: Object) -> list[Object]:
        """An object's warning events, oldest first."""
        fields = f"involvedObject.uid={about['metadata']['uid']},type=Warning"
        events = self._call("GET", "events", fieldSelector=fields).json()["items"]
        return sorted(events, key=lambda event: event.get("lastTimestamp") or "")

    def create(self, job: Object) -> None:
        self._call("POST", "jobs", job, fieldValidation="Strict").drain_conn()

    def delete(self, job: str) -> None:
        with suppress(Gone):
            self._call("DELETE", f"jobs/{job}", propagationPolicy="Background").drain_conn()

    def log(self, pod: str) -> Iterator[bytes]:
        """Yields a pod's log from its first line, until the pod ends or the connection drops."""
        with suppress(HTTPError, Gone):
            yield from self._call("GET", f"pods/{pod}/log", timeout_s=1800, container=CONTAINER, follow=True)

    def watch(self, labels: str, changed: threading.Event) -> None:
        """Sets `changed` whenever a pod changes, and never returns.

        Callers read the state by listing pods, so an event that is missed while reconnecting loses nothing.
        """
        while True:
            with suppress(InputError, HTTPError):
                for _ in self._call(
                    "GET", "pods", timeout_s=270, labelSelector=labels, watch=True, timeoutSeconds=240
                ):
                    changed.set()
            time.sleep(1)

    def execute(self, pod: str, command: list[str], given: BinaryIO, output: BinaryIO) -> None:
        """Runs a command in a pod, with the file `given` as its input."""
        query: list[tuple[str, Any]] = [("container", CONTAINER), *(("command", word) for word in command)]
        query += [(channel, True) for channel in ("stdin", "stdout", "stderr")]
        _, url, headers, *_ = self._request("GET", f"pods/{pod}/exec", query)
        try:
            socket = WSClient(self._client.configuration, get_websocket_url(url), headers, False, binary=True)
            while data := given.read(CHUNK):
                socket.write_stdin(data)
            last_output_at = time.monotonic()
            while socket.is_open() and time.monotonic() - last_output_at < RETRY_SECONDS:
                socket.update(1)
                if data := socket.read_stdout(0):
                    output.write(data)
                    last_output_at = time.monotonic()
        except WebSocketBadStatusException as error:
            if error.status_code in (401, 403):
                raise self._refusal(error.status_code, (error.resp_body or b"pods/exec").decode()) from None
            raise Gone from None
        except (ConnectionError, TimeoutError, ssl.SSLError, WebSocketException):
            raise Gone from None
        if b'"status":"Success"' not in socket.read_channel(ERROR_CHANNEL):
            if not (lines := socket.read_stderr(0).decode(errors="replace").strip().splitlines()):
                raise Gone
            raise refusal(
                "porter", lines[-1], "Check the volume's space, and that the pods' user may write to it."
            )
