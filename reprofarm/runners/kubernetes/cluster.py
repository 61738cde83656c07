"""The runner's namespace and nodes, and the life of a Job there, from its creation until its pod is gone."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from reprofarm.errors import Blocked, FarmFault, NodeFault
from reprofarm.progress import Progress
from reprofarm.runners.kubernetes import pod_status
from reprofarm.runners.kubernetes.api import ApiFault, ApiObject, KubernetesApi, ObjectWatch
from reprofarm.runners.kubernetes.manifest import RUN_LABEL, JobSpec, job_manifest
from reprofarm.runners.kubernetes.nodes import KubernetesNode, read_node
from reprofarm.scenario.pool_engines import KubernetesSettings
from reprofarm.value import Value
from reprofarm.verbose import get_logger

logger = get_logger(__name__)

DEFAULT_NAMESPACE = "reprofarm"
NETWORK_POLICY = "reprofarm-no-network"
_REMEMBER_FAULT_SECONDS = 30  # thousands of a matrix's cells may ask a cluster that is down
_POLL_SECONDS = 0.25  # how soon a cancellation is noticed
_RETRY_SECONDS = 2
# A server that has just started denies everyone for a moment, and a new claim is unbound for a moment.
_SETTLING_SECONDS = 10
_REMOVAL_SECONDS = 30


class ClusterSnapshot(Value, frozen=True):
    """What the runner found when it first asked the cluster."""

    nodes: tuple[KubernetesNode, ...]
    has_network_policy: bool


class KubernetesCluster:
    """One namespace of a cluster, and the nodes that the pool lets it use."""

    def __init__(self, namespace: str | None, settings: KubernetesSettings) -> None:
        self.api = KubernetesApi(settings)
        self.namespace = namespace or DEFAULT_NAMESPACE
        self.jobs_path = f"/apis/batch/v1/namespaces/{self.namespace}/jobs"
        self.pods_path = f"/api/v1/namespaces/{self.namespace}/pods"
        self.events_path = f"/api/v1/namespaces/{self.namespace}/events"
        self._settings = settings
        self._asking = threading.Lock()
        self._snapshot: ClusterSnapshot | None = None
        self._fault: FarmFault | None = None
        self._ask_again_at = 0.0

    def snapshot(self) -> ClusterSnapshot:
        """Returns the cluster as it was first found. Raises FarmFault, and repeats that for a while without asking."""
        with self._asking:
            if self._snapshot is not None:
                return self._snapshot
            if self._fault is not None and time.monotonic() < self._ask_again_at:
                raise FarmFault(self._fault.reason, hint=self._fault.hint) from self._fault
            try:
                self._snapshot = ClusterSnapshot(tuple(self.list_nodes()), self._has_network_policy())
            except FarmFault as fault:
                self._fault = fault
                self._ask_again_at = time.monotonic() + _REMEMBER_FAULT_SECONDS
                raise
            return self._snapshot

    def list_nodes(self) -> Sequence[KubernetesNode]:
        """Asks for the present state of the nodes that match `node_selector`."""
        selector = ",".join(f"{key}={value}" for key, value in self._settings.node_selector.items())
        listing = self.api.call("GET", "/api/v1/nodes", labelSelector=selector)
        nodes = [read_node(item, self._settings) for item in listing.get("items") or ()]
        for node in nodes:
            logger.debug("the node %s %s; it offers %r", node.name, node.unavailable_reason or "is ready", node.offers)
        return nodes

    def _has_network_policy(self) -> bool:
        path = f"/apis/networking.k8s.io/v1/namespaces/{self.namespace}/networkpolicies/{NETWORK_POLICY}"
        try:
            self.api.call("GET", path)
        except ApiFault as fault:
            if fault.status != 404:
                raise
            return False
        return True


class OutageTimer:
    """Measures how long requests have kept failing, to decide when to stop retrying."""

    def __init__(self, limit_seconds: float) -> None:
        self._limit_seconds = limit_seconds
        self._failing_since: float | None = None
        self._denied_since: float | None = None

    def reset(self) -> None:
        """Notes that the server has answered."""
        self._failing_since = None
        self._denied_since = None

    def should_give_up(self, fault: ApiFault) -> bool:
        """Notes a failure, and returns whether failures have lasted too long. Denials get only a few seconds."""
        now = time.monotonic()
        if self._failing_since is None:
            self._failing_since = now
        if not fault.is_denial:
            self._denied_since = None
        elif self._denied_since is None:
            self._denied_since = now
        if self._denied_since is not None and now - self._denied_since > _SETTLING_SECONDS:
            return True
        return now - self._failing_since > self._limit_seconds


class ClusterJob:
    """Creates the Job of one run, follows its pod, and removes it."""

    def __init__(
        self, cluster: KubernetesCluster, spec: JobSpec, cancelled: threading.Event, progress: Progress
    ) -> None:
        self.cluster = cluster
        self.spec = spec
        self._cancelled = cancelled
        self._progress = progress
        self._began = time.monotonic()
        self._changed = threading.Event()
        on_change = self._changed.set
        self._pods = ObjectWatch(cluster.api, cluster.pods_path, on_change, labelSelector=f"{RUN_LABEL}={spec.name}")
        self._warnings = ObjectWatch(cluster.api, cluster.events_path, on_change, fieldSelector="type=Warning")
        self._waiting_for = ""
        self._unschedulable_reason: str | None = None  # the last that the scheduler gave
        self._unschedulable_since = 0.0

    @property
    def is_server_up(self) -> bool:
        """Whether the watch of the pod still reaches the API server."""
        return self._pods.fault is None

    @contextmanager
    def running(self) -> Iterator[ApiObject]:
        """Creates the Job, yields its pod once the container runs, and removes the Job afterwards."""
        await_end = True
        with self._pods:
            try:
                with self._warnings:
                    self._create()
                    pod = self._await_start()
                logger.debug("the pod %s runs on %s", pod["metadata"]["name"], pod_status.node_of(pod))
                yield pod
            except NodeFault:
                await_end = False  # a failed node may never confirm the pod's end
                raise
            finally:
                self._remove(await_end=await_end)

    def check(self) -> None:
        """Raises if the run was cancelled, or if the pod's status shows that it is over."""
        if self._cancelled.is_set():
            raise FarmFault("the run was cancelled")
        pod = self._pod()
        if pod:
            pod_status.check_pod(pod, is_gone=pod["metadata"]["uid"] in self._pods.deleted)

    def pause(self, seconds: float = _POLL_SECONDS) -> None:
        """Sleeps, but wakes early when a watched object changes."""
        self._changed.wait(seconds)
        self._changed.clear()

    def _pod(self) -> ApiObject | None:
        pods = list(self._pods.objects.values())
        if not pods:
            return None
        return pods[0]

    def _create(self) -> None:
        """Creates the Job. It retries through an outage, and after a refusal that waiting can end."""
        outage = OutageTimer(self.spec.settings.patience)
        while True:
            self._check_while_queued()
            try:
                self.cluster.api.call("POST", self.cluster.jobs_path, job_manifest(self.spec))
            except ApiFault as fault:
                if "already exists" in fault.detail:
                    return  # the answer to an earlier try was lost
                if fault.status in (400, 403, 404, 422) and not fault.is_denial:
                    self._report_waiting(pod_status.check_refusal(fault.detail))
                    outage.reset()
                elif outage.should_give_up(fault):
                    raise
            else:
                return
            self._cancelled.wait(_RETRY_SECONDS)

    def _await_start(self) -> ApiObject:
        outage = OutageTimer(self.spec.settings.patience)
        while True:
            self._check_while_queued()
            pod = self._pod()
            if pod and pod_status.container_state(pod, "running") is not None:
                return pod
            fault = self._pods.fault or self._warnings.fault
            if fault is None:
                outage.reset()
            elif outage.should_give_up(fault):
                raise fault
            self._check_pending(pod)
            self.pause()

    def _check_while_queued(self) -> None:
        self.check()
        limit = self.spec.settings.queue_timeout
        if time.monotonic() - self._began > limit:
            raise FarmFault(f"the pod did not start within the `queue_timeout` of {limit:g} s: {self._waiting_for}")

    def _check_pending(self, pod: ApiObject | None) -> None:
        """Reports why the pod does not run yet, and raises if it never will."""
        if pod is None:
            warnings = self._warnings_about(self.spec.name)
            refusals = [warning["message"] for warning in warnings if warning.get("reason") == "FailedCreate"]
            if refusals:
                self._report_waiting(pod_status.check_refusal(refusals[-1]))
            return
        why = pod_status.why_unschedulable(pod)
        node = pod_status.node_of(pod)
        if why:
            self._check_unschedulable(pod, why)
        elif node:
            pod_status.check_start(pod, self._warnings_about(pod["metadata"]["name"]))
            self._waiting_for = f"{node} is pulling the image or mounting volumes"
            self._progress.detail(self._waiting_for)

    def _warnings_about(self, name: str) -> list[ApiObject]:
        return [event for event in self._warnings.objects.values() if event["involvedObject"].get("name") == name]

    def _check_unschedulable(self, pod: ApiObject, why: str) -> None:
        if why != self._unschedulable_reason:
            logger.debug("the pod is unschedulable: %s", why)
            self._check_nodes(pod, why)
            self._unschedulable_reason = why
            self._unschedulable_since = time.monotonic()
        if pod_status.is_only_busy(why):
            self._report_waiting(why)
        elif time.monotonic() - self._unschedulable_since > _SETTLING_SECONDS:
            raise Blocked(f"the pod is unschedulable: {why}")

    def _check_nodes(self, pod: ApiObject, why: str) -> None:
        """Lists the nodes again, since the scheduler gives one reason for cards that are busy and that are absent."""
        try:
            nodes = self.cluster.list_nodes()
        except ApiFault:
            logger.debug("the nodes could not be listed, so the pod goes on waiting", exc_info=True)
            return
        names = self.spec.node_names
        allowed = [node for node in nodes if not names or node.name in names]
        pod_status.check_nodes(allowed, pod, self.spec.job.setup.hardware, why)

    def _report_waiting(self, why: str) -> None:
        if why != self._waiting_for:
            self._progress.note(f"Waiting for the cluster: {why}")
        self._waiting_for = why

    def _remove(self, *, await_end: bool) -> None:
        """Deletes the Job. If that fails, the supervisor ends the pod after `patience`, and the Job then expires."""
        if not self._delete():
            logger.debug("the Job %s could not be deleted, and is left to expire", self.spec.name)
            return
        deadline = time.monotonic() + _REMOVAL_SECONDS
        while await_end and self._may_be_running() and time.monotonic() < deadline:
            self.pause()

    def _delete(self) -> bool:
        """Returns whether the Job is deleted. It retries through a short outage."""
        path = f"{self.cluster.jobs_path}/{self.spec.name}"
        outage = OutageTimer(_SETTLING_SECONDS)
        while True:
            try:
                self.cluster.api.call("DELETE", path, propagationPolicy="Background")
            except ApiFault as fault:
                if fault.status == 404:
                    return True
                if fault.is_denial or outage.should_give_up(fault):
                    return False
            else:
                return True
            time.sleep(_RETRY_SECONDS)

    def _may_be_running(self) -> bool:
        pods = [pod for uid, pod in self._pods.objects.items() if uid not in self._pods.deleted]
        return not all(map(pod_status.has_ended, pods))
