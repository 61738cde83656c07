"""What went wrong in a run, whatever was expected. Each check names one way of not being healthy."""

import math
import re
from collections.abc import Callable

from reprofarm.verdict import server_checks
from reprofarm.verdict.observation import Observation
from reprofarm.verdict.outcome import Trouble, from_log, lacking, observed_failure

_MEASURES_QUALITY = re.compile(r"acc(?!el|ess)|score|match|loss|ppl|perplex|f1|bleu|rouge|gsm8k|mmlu|准确|精度", re.I)


def diagnose(seen: Observation) -> Trouble | None:
    """None means that the healthy behaviour was seen."""
    return next(filter(None, (check(seen) for check in _CHECKS)), None)


def was_cut_short(seen: Observation) -> bool:
    """Whether the run crashed or was stopped, so that its last figure need not be its final one.

    A benchmark that asserts its result, or only exits with a code, has come to its end.
    """
    trouble = next(filter(None, (check(seen) for check in _ENDINGS)), None)
    return trouble is not None and trouble.failure.type not in ("AssertionError", "Exit")


def hang(seen: Observation) -> Trouble:
    late = next((exchange for exchange in seen.evidence.exchanges if exchange.timed_out), None)
    account = server_checks.account_of(late) if late else f"was still running after {seen.setup.run_seconds:g} s"
    place = f", in {seen.stuck_frames[-1]}" if seen.stuck_frames else ""
    return Trouble(account, observed_failure("hang", "Timeout", account + place, frames=seen.stuck_frames))


def metric_failure(seen: Observation) -> Trouble:
    metric = seen.bug.metric
    assert metric is not None
    side, limit = ("below", metric.below) if metric.below is not None else ("above", metric.above)
    account = f"measured {seen.match.metric:g}, {side} {limit:g}"
    kind = "wrong-output" if _MEASURES_QUALITY.search(metric.regex) else "slow"
    return Trouble(account, observed_failure(kind, "Metric", account, f"{metric.regex} {side}"))


def _out_of_memory(seen: Observation) -> Trouble | None:
    if not seen.evidence.oom_kills:
        return None
    limit = f" at its limit of {seen.setup.memory / 2**20:g} MiB" if seen.setup.memory else ""
    account = f"was killed for running out of memory{limit}"
    return Trouble(account, observed_failure("signal", "SIGKILL", f"out of memory (OOM kill){limit}", "oom"))


def _out_of_processes(seen: Observation) -> Trouble | None:
    if not seen.evidence.refused_forks:
        return None
    account = "ran into the limit on processes and threads"
    return Trouble(account, observed_failure("other", "Process limit", account, account))


def _timed_out(seen: Observation) -> Trouble | None:
    if not seen.hung:
        return None
    cause = next((each.error for each in seen.uncaught if each.error), None)
    if cause is None and seen.root_cause and seen.root_cause.role == "cause":
        cause = seen.root_cause
    return from_log(f"had an error and then {hang(seen).account}", cause) if cause else hang(seen)


def _exited_badly(seen: Observation) -> Trouble | None:
    code = seen.evidence.exit_code
    if not code:
        return None
    return _exit_trouble(seen, f"died of {seen.signal}" if seen.signal else f"exited with code {code}", code)


def _exit_trouble(seen: Observation, account: str, code: int) -> Trouble:
    if seen.root_cause and (seen.root_cause.role == "cause" or not seen.signal):
        return from_log(account, seen.root_cause)
    if seen.signal:
        return Trouble(account, observed_failure("signal", seen.signal, account))
    return Trouble(account, observed_failure("other", "Exit", account, f"exited with code {code}"))


def _uncaught(seen: Observation) -> Trouble | None:
    if not seen.uncaught:
        return None
    account, exit_code, error, _ = seen.uncaught[0]
    if error and error.role != "wrapper":
        return from_log(account, error)
    return _exit_trouble(seen, account, exit_code or 1)


def _fatal_logged(seen: Observation) -> Trouble | None:
    if not seen.fatal:
        return None
    return from_log("logged a GPU fault" if seen.fatal.kind == "gpu-fault" else "logged a fatal signal", seen.fatal)


def _unfinished(seen: Observation) -> Trouble | None:
    return lacking("was stopped before its end") if seen.evidence.ended_by == "bug-seen" else None


def _wrong_replies(seen: Observation) -> Trouble | None:
    return next((Trouble(found.account, found.failure) for found in seen.reply_findings), None)


def _unmeasured(seen: Observation) -> Trouble | None:
    value = seen.match.metric
    if seen.bug.metric is None:
        return None
    if value is None:
        return lacking("never logged the metric")
    if math.isfinite(value):
        return None
    account = f"measured {value}"
    return Trouble(account, observed_failure("wrong-output", "Metric", account, f"{seen.bug.metric.regex} {value}"))


def _no_healthy_sign(seen: Observation) -> Trouble | None:
    return lacking("never logged what `expect.healthy` asks for") if seen.lacks_healthy_sign else None


_ENDINGS = (_out_of_memory, _timed_out, _exited_badly, _uncaught, _fatal_logged, server_checks.never_ready)
# In order: an earlier trouble explains the later ones.
_CHECKS: tuple[Callable[[Observation], Trouble | None], ...] = (
    _out_of_memory,
    _out_of_processes,
    _timed_out,
    _exited_badly,
    _uncaught,
    _fatal_logged,
    *server_checks.CHECKS,
    _unfinished,
    _wrong_replies,
    _unmeasured,
    _no_healthy_sign,
)
