"""The ways in which a server is not healthy, beyond those that it shares with a script."""

import re

from reprofarm.logs import failures as logged
from reprofarm.verdict.evidence import Exchange
from reprofarm.verdict.observation import Observation
from reprofarm.verdict.outcome import Trouble, from_log, lacking, observed_failure

# How supervisors and Python itself announce that a process or a thread is gone.
_WORKER_DIED = re.compile(
    r"(?i:\b(?:worker|child process|subprocess|engine ?core|scheduler)\S*[^\n]{0,60}?"
    r"\b(?:died|is dead|crashed|was killed|(?:exited|terminated) unexpectedly|exited with (?:exit )?code -?[1-9]))"
    r"|Exception in thread |\bProcess \S+:\n[^\n]*Traceback"
)


def account_of(exchange: Exchange) -> str:
    return f"failed probe {exchange.probe + 1}, which {exchange.problem or f'got HTTP {exchange.status}'}"


def failed_probe(seen: Observation, exchange: Exchange) -> Trouble:
    """The server's own traceback says more than the status that its client got."""
    account = account_of(exchange)
    if cause := _cause_after_ready(seen):
        return from_log(account, cause)
    is_answered = exchange.exit_code == 0 or 200 <= (exchange.status or 0) < 300
    said = " ".join((exchange.reply.text if exchange.reply else exchange.body).split())[:200]
    message = f"{exchange.target} {exchange.problem or f'got HTTP {exchange.status}'}" + (f": {said}" if said else "")
    return Trouble(account, observed_failure("wrong-output" if is_answered else "other", "Probe", message, account))


def _cause_after_ready(seen: Observation) -> logged.Failure | None:
    late = [failure for failure in seen.match.failures if failure.line > seen.lines_before_ready]
    # A server outlives the error of one request, and a client's complaint about it is only a wrapper.
    return logged.root_cause([each for each in late if each.role != "wrapper"]) or logged.root_cause(late)


def _explained(seen: Observation, account: str) -> Trouble:
    cause = _cause_after_ready(seen) if seen.evidence.server else seen.root_cause
    return from_log(account, cause) if cause else lacking(account)


def never_ready(seen: Observation) -> Trouble | None:
    if seen.evidence.ended_by != "ready-timeout":
        return None
    account = f"was not ready after {seen.setup.ready_seconds:g} s"
    if seen.root_cause:
        return from_log(account, seen.root_cause)
    return Trouble(account, observed_failure("hang", "Timeout", account, frames=seen.stuck_frames))


def _quit(seen: Observation) -> Trouble | None:
    if not seen.setup.ready or seen.evidence.ended_by != "exit":
        return None
    return _explained(
        seen, f"exited with code 0 before {'its probes were done' if seen.evidence.server else 'it was ready'}"
    )


def _probe_failed(seen: Observation) -> Trouble | None:
    return next((failed_probe(seen, exchange) for exchange in seen.evidence.exchanges if exchange.problem), None)


def _out_of_time(seen: Observation) -> Trouble | None:
    if not seen.setup.ready or seen.evidence.ended_by != "timeout":
        return None
    return lacking(f"had not been through its probes after {seen.setup.run_seconds:g} s")


def _unwell_afterwards(seen: Observation) -> Trouble | None:
    server = seen.evidence.server
    if server is None or seen.evidence.ended_by != "probed":
        return None
    if not server.still_ready:
        return _explained(seen, "was no longer ready after its probes")
    cause = _cause_after_ready(seen)
    # Helpers such as compilers come and go, so a lost process counts only beside an error.
    if server.crashed_workers or _WORKER_DIED.search(seen.output_after_ready) or (server.lost_workers and cause):
        return _explained(seen, "lost a worker while it was probed")
    if cause and cause.role == "cause" and not cause.is_warning:
        return from_log("logged an uncaught error while it was probed", cause)
    return None


CHECKS = (never_ready, _quit, _probe_failed, _out_of_time, _unwell_afterwards)
