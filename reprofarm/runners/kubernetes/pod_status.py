"""Turns a pod's status and the cluster's warnings into the errors that end a run. Pure."""

import re
from collections.abc import Sequence

from reprofarm.errors import Blocked, FarmFault, NodeFault
from reprofarm.runners.kubernetes.api import ApiObject
from reprofarm.runners.kubernetes.nodes import KubernetesNode, parse_quantity
from reprofarm.scenario.schema import Hardware

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_CREATE_FAILURES = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")
_LOST_NODE_REASONS = ("DeletionByTaintManager", "DeletionByPodGC")
# The kubelet retries these for ever. A few failures are usual while a volume attaches or the network starts.
_MAX_WARNINGS = {"FailedCreatePodSandBox": 4, "FailedMount": 8}


class OutOfMemory(Exception):
    """The kernel killed the agent along with the scenario, as cgroup v2 does."""


def node_of(pod: ApiObject) -> str | None:
    """Returns the name of the pod's node, or None if it is not scheduled yet."""
    return pod["spec"].get("nodeName") or None


def fault_of_node(node: str | None, problem: str, *, hint: str | None = None) -> FarmFault:
    """Returns a NodeFault, or a plain FarmFault for a pod that has no node."""
    if node is None:
        return FarmFault(problem, hint=hint)
    return NodeFault(problem, node=node, hint=hint)


def container_state(pod: ApiObject, state: str) -> ApiObject | None:
    """Returns the details of the run's container if it is in this state, such as `running`."""
    statuses = pod["status"].get("containerStatuses") or [{}]
    details: ApiObject | None = statuses[0].get("state", {}).get(state)
    return details


def has_ended(pod: ApiObject) -> bool:
    """Returns whether all of the pod's containers have ended."""
    return pod["status"].get("phase") in ("Failed", "Succeeded")


def why_unschedulable(pod: ApiObject) -> str | None:
    """Returns the scheduler's reason for leaving the pod pending, without its remarks on preemption."""
    condition = _condition(pod, "PodScheduled", "False")
    if condition.get("reason") != "Unschedulable":
        return None
    return re.split(r" (?:preemption:|no new claims)", condition.get("message", ""))[0].rstrip(".")


def is_only_busy(why: str) -> bool:
    """Returns whether a result of `why_unschedulable` says that resources are in use, so that waiting may help."""
    return bool(re.search(r"Insufficient|Too many pods|NodeInsufficient|NodeUnfitPod|not.*enough", why))


def check_nodes(nodes: Sequence[KubernetesNode], pod: ApiObject, request: Hardware | None, why: str) -> None:
    """Raises unless one of the nodes that an unschedulable pod may go to could take it once idle."""
    if not nodes:
        raise Blocked(f"the pod is unschedulable: its nodes have left the cluster ({why})")
    requests = pod["spec"]["containers"][0].get("resources", {}).get("requests", {})
    memory = parse_quantity(requests.get("memory", "0"))
    large_enough = [node for node in nodes if node.memory >= memory]
    if not large_enough:
        raise Blocked(f"the pod is unschedulable: no node has {memory / 2**30:.1f} GiB of memory to give ({why})")
    reasons = [_why_unusable(node, request) for node in large_enough]
    if all(reasons):
        name = large_enough[0].name
        raise NodeFault(f"the pod is unschedulable: the node {name} {reasons[0]} now ({why})", node=name)


def _why_unusable(node: KubernetesNode, request: Hardware | None) -> str | None:
    if node.unavailable_reason or request is None:
        return node.unavailable_reason
    return node.why_unsuitable(request)


def check_pod(pod: ApiObject, *, is_gone: bool) -> None:
    """Raises if the pod's status shows that the run is over. An eviction or a deletion comes before what it caused."""
    node = node_of(pod)
    status = pod["status"]
    disruption = _condition(pod, "DisruptionTarget", "True")
    if disruption:
        message = disruption.get("message") or disruption.get("reason")
        event = "evicted the pod"
        if disruption.get("reason") in _LOST_NODE_REASONS:
            event = "was lost, or tainted,"
        raise fault_of_node(node, f"the node {node} {event} before the run's end ({message})")
    if status.get("reason") == "DeadlineExceeded":
        raise FarmFault("the Job outlasted its deadline")
    if status.get("phase") == "Failed" and status.get("reason"):
        verb = "evicted" if status["reason"] == "Evicted" else "refused"
        raise fault_of_node(node, f"the node {node} {verb} the pod ({status['reason']}: {status.get('message')})")
    if is_gone or pod["metadata"].get("deletionTimestamp"):
        raise FarmFault("the pod was deleted before the run's end, and not by the farm")
    _check_waiting_containers(pod)
    _check_ended_container(pod)


def _check_waiting_containers(pod: ApiObject) -> None:
    node = node_of(pod)
    status = pod["status"]
    for container in (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())):
        waiting = container.get("state", {}).get("waiting") or {}
        reason = waiting.get("reason")
        message = waiting.get("message", "")
        if reason in _PULL_FAILURES and "QPS exceeded" not in message:  # the kubelet's own rate limit passes
            hint = "check that the nodes reach the pool's `registry`, and `pull_secrets`"
            raise fault_of_node(node, f"the node {node} could not pull the image ({message})", hint=hint)
        if reason in _CREATE_FAILURES:
            raise fault_of_node(node, f"the node {node} could not make the container ({message})")


def _check_ended_container(pod: ApiObject) -> None:
    ended = container_state(pod, "terminated")
    if not ended:
        return
    if ended.get("reason") == "OOMKilled":
        raise OutOfMemory
    cause = ended.get("message", "").strip()[-1000:] or f"exit code {ended.get('exitCode')}"
    problem = f"the container ended before its evidence was complete: {cause}"
    if ended.get("reason") == "Error":  # the program itself failed, and would on any node
        raise FarmFault(problem)
    raise fault_of_node(node_of(pod), problem)


def check_start(pod: ApiObject, warnings: Sequence[ApiObject]) -> None:
    """Raises if the pod's warning events show that its node cannot set it up. Its status does not say so."""
    node = node_of(pod)
    for warning in warnings:
        found = re.search(r"hostPath type check failed: (.*) is not a directory", warning.get("message", ""))
        if found:
            raise Blocked(f"the node {node} has no folder {found[1]}, which pool.yaml names under `assets`")
    for reason, limit in _MAX_WARNINGS.items():
        matching = [warning for warning in warnings if warning.get("reason") == reason]
        if sum(warning.get("count") or 1 for warning in matching) >= limit:
            raise fault_of_node(node, f"the node {node} could not set up the pod ({matching[-1].get('message')})")


def check_refusal(message: str) -> str:
    """Returns what to wait for after the cluster refused to create a Job or its pod.

    Raises Blocked if waiting cannot help.
    """
    cause = message.partition("is forbidden: ")[2] or message
    quota = re.search(r"exceeded quota: \S+ requested: (\S+), used: \S+ limited: (\S+)", message)
    if quota:
        requested = _parse_amounts(quota[1])
        limits = _parse_amounts(quota[2])
        if all(amount <= limits.get(name, amount) for name, amount in requested.items()):
            return f"the namespace's quota is in use ({cause})"
        raise Blocked(
            f"the run is larger than the namespace's quota ({cause})", hint="the cluster's owner can raise it"
        )
    if re.search(r"status unknown for quota|Operation cannot be fulfilled|connection refused|timed? ?out", message):
        return cause
    raise Blocked(f"the cluster does not admit the pod: {cause}")


def _parse_amounts(written: str) -> dict[str, float]:
    """Parses a list such as `limits.memory=1Gi,pods=2`."""
    return {name: parse_quantity(amount) for name, amount in re.findall(r"([^,=]+)=([^,]+)", written)}


def _condition(pod: ApiObject, kind: str, status: str) -> ApiObject:
    """Returns the pod's condition of this type and status, or an empty one."""
    conditions: list[ApiObject] = pod["status"].get("conditions") or []
    for condition in conditions:
        if condition["type"] == kind and condition["status"] == status:
            return condition
    return {}
