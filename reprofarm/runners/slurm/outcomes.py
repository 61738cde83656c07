"""The errors for a job that Slurm does not start, or that it ends before the run does."""

import re
from collections.abc import Collection

from reprofarm.errors import Blocked, FarmError, FarmFault, NodeFault
from reprofarm.runners.slurm.cluster import SlurmNode
from reprofarm.value import Value

# Reasons for waiting that the end of no other job would lift.
_PERMANENT_WAIT = re.compile(
    r"Partition(Config|NodeLimit|TimeLimit)|BadConstraints|Invalid(Account|QOS)|(Account|QOS)NotAllowed"
    r"|(QOS|Assoc)(Max\w*Per(Job|Node)|Min)\w*"
)
_REFUSAL = re.compile(r"Unable to allocate resources|Invalid generic resource|nvalid .*specification")
_TEMPORARY_REFUSAL = re.compile(
    r"(?i)contact slurm|timed out|temporarily|busy|authentication|zero bytes|submit limit|communicat"
)
_ENDINGS = {
    "CANCELLED": "was cancelled in Slurm, as by scancel",
    "PREEMPTED": "was preempted by another job",
    "SUSPENDED": "was suspended in Slurm, which cannot suspend its container",
    "TIMEOUT": "reached Slurm's time limit",
    "OUT_OF_MEMORY": "ran out of the memory that Slurm gave it",
}
# What srun prints for each state. CANCELLED is last, because srun also prints it for the others.
_STATE_PATTERNS = {
    "NODE_FAIL": "NODE FAILURE|Node failure",
    "TIMEOUT": "TIME LIMIT",
    "PREEMPTED": "PREEMPTION",
    "CANCELLED": "CANCELLED|Force Terminated|revoked",
}
_MAX_NODES_LISTED = 5


class JobState(Value, frozen=True):
    """A job, as `squeue` lists it."""

    id: str
    state: str
    node: str
    reason: str = ""


class NodeUnfit(NodeFault):
    """A fault that every later run should avoid too, by keeping off the node."""


def node_lost(node: str, evidence: str) -> NodeUnfit:
    """Returns the error for a node that has stopped answering."""
    return NodeUnfit(f"the node {node} was lost: {evidence}", node=node)


def engine_unreachable(node: str, problem: str) -> NodeUnfit:
    """Returns the error for a node whose Docker engine the job cannot connect to."""
    hint = "start it, or name its socket in `host`"
    if "denied" in problem:
        hint = "put this user in its `docker` group"
    return NodeUnfit(f"the Docker engine on {node} cannot be reached ({problem})", node=node, hint=hint)


def require_in_service(nodes: Collection[SlurmNode]) -> list[SlurmNode]:
    """Returns the nodes that take work. Raises FarmFault if none does."""
    in_service = [node for node in nodes if not node.outage]
    if not in_service:
        outages = ", ".join(f"{node.name} ({node.outage})" for node in list(nodes)[:_MAX_NODES_LISTED])
        raise FarmFault(f"every node that could run it is out of service: {outages}")
    return in_service


def require_startable(job: JobState) -> None:
    """Raises Blocked if a pending job would wait for ever."""
    if _PERMANENT_WAIT.fullmatch(job.reason):
        hint = "see `partition` and `options` in pool.yaml"
        raise Blocked(f"Slurm would never start its job ({job.reason})", hint=hint)


def never_started(job: JobState | None, srun_errors: str) -> FarmError:
    """Returns the error for an srun that ended before the helper on the node had started."""
    if job and job.node:
        if re.search(r"env: .*No such file", srun_errors):
            hint = "give its path as `python` in pool.yaml"
            return NodeUnfit(f"{job.node} lacks Python ({srun_errors})", node=job.node, hint=hint)
        if re.search(r"(?i)communication|connection|timed out", srun_errors):
            return node_lost(job.node, f"job {job.id} could not be launched ({srun_errors})")
        return ended_early(job, job.node, srun_errors)
    if job and job.state == "CANCELLED":
        return FarmFault(f"job {job.id} {_ENDINGS['CANCELLED']}, while it waited in the queue")
    if _REFUSAL.search(srun_errors) and not _TEMPORARY_REFUSAL.search(srun_errors):
        hint = "see `partition`, `features` and `options` in pool.yaml"
        return Blocked(f"Slurm refuses its job ({srun_errors})", hint=hint)
    return FarmFault(f"Slurm did not start the job: {srun_errors or 'srun gave no reason'}")


def ended_early(job: JobState, node: str, srun_errors: str) -> FarmFault:
    """Returns the error for a job that ended before its run did."""
    state = _final_state(job, srun_errors)
    if state == "NODE_FAIL":
        return node_lost(node, f"Slurm ended job {job.id} because the node stopped answering")
    if state in _ENDINGS:
        return FarmFault(f"job {job.id} on {node} {_ENDINGS[state]}")
    cause = srun_errors or "srun gave no reason"
    return NodeFault(f"job {job.id} on {node} ended before the run did: {cause}", node=node)


def _final_state(job: JobState, srun_errors: str) -> str:
    """Returns the state in which a job ends. While it is being ended, squeue says only COMPLETING."""
    for state, pattern in _STATE_PATTERNS.items():
        if job.state == state or re.search(pattern, srun_errors):
            return state
    return job.state
