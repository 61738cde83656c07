"""The Job for a run: nothing of the node or the cluster, unless the hardware or a grant calls for it. Pure."""

import json
import math
import posixpath
import re
from collections.abc import Sequence

from reprofarm.containers.client import LABEL
from reprofarm.files import digest
from reprofarm.runners.base import Job
from reprofarm.runners.bundle import agent_command
from reprofarm.runners.kubernetes.api import Object
from reprofarm.runners.kubernetes.given import looking_for
from reprofarm.runners.kubernetes.nodes import Target
from reprofarm.runners.kubernetes.pod import pod_command
from reprofarm.runners.kubernetes.volumes import volumes_for
from reprofarm.scenario.engines.kubernetes import Settings
from reprofarm.scenario.pool import RunnerConfig
from reprofarm.scenario.schema import Setup
from reprofarm.value import Value

CONTAINER = "run"
RUN_LABEL = f"{LABEL}.run"
# The keeper and the relay count against the container's limit, and under Docker there are none.
OWN_MEMORY = 12 * 2**20
_SPARE_SECONDS = 900  # for the preflight, and for the evidence to leave
_LOST_NODE_SECONDS = 20  # by default a pod waits five minutes for its node
_LOST_NODE_TAINTS = ("node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready")


class Order(Value, frozen=True):
    """One run, as the cluster is asked for it."""

    name: str
    job: Job
    image: str  # in the registry
    target: Target | None  # None without hardware
    config: RunnerConfig
    settings: Settings

    @property
    def node_names(self) -> Sequence[str]:
        """Any, if empty."""
        return tuple(self.target.offers) if self.target else self.job.nodes

    @property
    def memory(self) -> int | None:
        return self.job.setup.memory and self.job.setup.memory + OWN_MEMORY


def job_manifest(order: Order) -> Object:
    setup, settings = order.job.setup, order.settings
    labels = {
        LABEL: "run",
        RUN_LABEL: order.name,
        f"{LABEL}.scenario": _label_value(order.job.scenario),
        f"{LABEL}.network": setup.network_mode,
    }
    running = (
        setup.run_seconds + setup.ready_seconds + sum((probe.timeout or 0) * probe.repeat for probe in setup.probes)
    )
    spec = {
        "backoffLimit": 0,
        # These two only clean up after a farm that died. The agent keeps the scenario's own time.
        "activeDeadlineSeconds": math.ceil(settings.queue_timeout + running + settings.patience + _SPARE_SECONDS),
        "ttlSecondsAfterFinished": math.ceil(settings.patience),
        "template": {"metadata": {"labels": labels}, "spec": _pod(order)},
    }
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": order.name, "labels": labels}, "spec": spec}


def _label_value(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9](?:[\w.-]{0,61}[A-Za-z0-9])?", name, re.ASCII) else digest(name)


def _pod(order: Order) -> Object:
    setup, settings = order.job.setup, order.settings
    volumes, mounts = volumes_for(order.job, order.target, order.config, settings)
    # With no name server, a lookup fails at once instead of timing out.
    no_names = {"dnsPolicy": "None", "dnsConfig": {"nameservers": ["127.0.0.1"]}}
    return {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 2,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,  # a Service named vllm would set VLLM_PORT
        "hostname": LABEL,
        "hostIPC": "ipc-host" in setup.needs,
        "securityContext": {"supplementalGroups": list(settings.groups if order.target else ())},
        "imagePullSecrets": [{"name": name} for name in settings.pull_secrets],
        "runtimeClassName": settings.runtime_class,
        "priorityClassName": settings.priority_class,
        "containers": [{**_run_container(order), "volumeMounts": mounts}],
        "initContainers": _holders(order),
        "volumes": volumes,
        **_placement(order),
        **({} if setup.network_mode == "open" else no_names),
    }


def _placement(order: Order) -> Object:
    target, settings = order.target, order.settings
    # A term may name only one node, and any one term must hold.
    terms = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [n]}]} for n in order.node_names]
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}
    tolerated = [*settings.tolerations, *([target.offer.resource.name] if target else [])]
    briefly = {"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": _LOST_NODE_SECONDS}
    return {
        "nodeSelector": {**(target.selector if target else {}), **settings.node_selector},
        "affinity": affinity if terms else None,
        "tolerations": [
            *({"key": key, "operator": "Exists"} for key in tolerated),
            *({"key": key, **briefly} for key in _LOST_NODE_TAINTS),
        ],
    }


def _run_container(order: Order) -> Object:
    setup, python = order.job.setup, order.job.environment.python
    devices = {order.target.offer.resource.name: setup.hardware.count} if order.target and setup.hardware else {}
    sought = looking_for(posixpath.join("/", order.config.stand_in_root or "")) if devices else {"find": [], "read": []}
    orders = {"agent": agent_command(python), "patience": order.settings.patience, **sought}
    return {
        "name": CONTAINER,
        "image": order.image,
        "command": [word.replace("$", "$$") for word in pod_command(python, "keeper", json.dumps(orders))],
        "resources": {"limits": devices | ({"memory": order.memory} if order.memory else {})},
        "securityContext": _privileges(setup),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }


def _holders(order: Order) -> list[Object]:
    """A sidecar takes the node's other cards, so that the scenario still sees only its `count`."""
    request, target = order.job.setup.hardware, order.target
    if not (request and target and request.exclusive and target.offer.count > request.count):
        return []
    holder = {
        "name": "holder",
        "image": order.image,
        "command": pod_command(order.job.environment.python, "holder"),
        "restartPolicy": "Always",
        "resources": {"limits": {target.offer.resource.name: target.offer.count - request.count}},
        "securityContext": _privileges(order.job.setup),
    }
    return [holder]


def _privileges(setup: Setup) -> Object:
    return {
        "privileged": False,
        "allowPrivilegeEscalation": False,
        "capabilities": {"add": ["SYS_PTRACE"] if "ptrace" in setup.needs else []},
        "seccompProfile": {"type": "Unconfined" if "seccomp-unconfined" in setup.needs else "RuntimeDefault"},
    }
