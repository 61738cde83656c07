"""Reads `expect` and `probes`, and refuses conditions that could never hold."""

from reprofarm.errors import BadInput
from reprofarm.scenario.document import Node
from reprofarm.scenario.quantities import parse_duration, parse_share
from reprofarm.scenario.readers import (
    Keys,
    choice,
    flag,
    integer,
    json_value,
    mapping_of,
    number,
    read_fields,
    record,
    scalar,
    text,
)
from reprofarm.scenario.schema import Bug, Expect, Healthy, Metric, Probe, Setup
from reprofarm.scenario.values import compile_regex, parse_exception_name, parse_http_target, parse_signal


def _sought_text(node: Node) -> str:
    """The newline that ends a `|` or `>` block is YAML's, and would keep the text from matching."""
    return text(node).rstrip("\n")


def _regex(node: Node) -> str:
    pattern = _sought_text(node)
    try:
        return compile_regex(pattern).pattern
    except BadInput as error:
        raise node.error(error.problem) from None


def _exit_code(node: Node) -> int:
    if text(node).startswith("-"):
        raise node.error("a negative code is Python's way to report a signal; use 'signal' instead, as in SIGSEGV")
    return integer(0, 255)(node)


def _metric(node: Node) -> Metric:
    metric = Metric(**read_fields(node, {"regex": _regex, "below": number, "above": number}, required=["regex"]))
    if not compile_regex(metric.regex).groups:
        raise node.at("regex").error("has no group; put brackets around the number, as in '([0-9.]+) tokens/s'")
    if (metric.below is None) == (metric.above is None):
        raise node.error("needs exactly one of 'below' and 'above'")
    return metric


_BUG_KEYS: Keys = {
    "exception": scalar(parse_exception_name),
    "message": _sought_text,
    "log": _sought_text,
    "regex": _regex,
    "exit": _exit_code,
    "signal": scalar(parse_signal),
    "status": integer(100, 599),
    "reply": choice("degenerate", "diverged"),
    "min_share": scalar(parse_share),
    "metric": _metric,
    "hang": flag,
}
_HEALTHY_KEYS: Keys = {"log": _sought_text, "regex": _regex}
_PROBE_KEYS: Keys = {
    "chat": text,
    "http": scalar(parse_http_target),
    "run": text,
    "model": text,
    "params": mapping_of(json_value),
    "json": json_value,
    "contains": _sought_text,
    "timeout": scalar(parse_duration),
    "repeat": integer(1, 100_000),
    "concurrency": integer(1, 1024),
}
_PROBE_KIND_OF = {"model": "chat", "params": "chat", "json": "http"}


def _bug(node: Node) -> Bug:
    bug = Bug(**read_fields(node, _BUG_KEYS))
    _refuse_blanks(node)
    if bug.min_share is not None and bug.reply is None:
        raise node.at("min_share").error("is a share of replies; add 'reply: degenerate' or remove it")
    if bug == Bug():
        raise node.error("has no condition, so any run would match; add one, such as 'exception' or 'log'")
    if bug.hang and bug.exit is not None:
        raise node.at("exit").error("a run that hangs does not exit; keep 'hang' or 'exit'")
    return bug


def _healthy(node: Node) -> Healthy:
    healthy = record(Healthy, _HEALTHY_KEYS)(node)
    _refuse_blanks(node)
    return healthy


def _refuse_blanks(node: Node) -> None:
    """Elsewhere a blank counts as left out. Here that would quietly widen what matches."""
    for entry in node.entries().values():
        if entry.is_null:
            raise entry.error("is empty; give it a value (in quotes if it starts with '#') or remove it")


def read_expect(node: Node, inherited: Expect | None) -> Expect:
    fields = read_fields(node, {"bug": _bug, "healthy": _healthy}, required=[] if inherited else ["bug"])
    return Expect(**{"bug": inherited.bug, **fields}) if inherited else Expect(**fields)


def read_probe(node: Node) -> Probe:
    fields = read_fields(node, _PROBE_KEYS)
    if len(fields.keys() & {"chat", "http", "run"}) != 1:
        raise node.error("a probe needs exactly one of 'chat', 'http' and 'run'; start each probe with '- '")
    for key, kind in _PROBE_KIND_OF.items():
        if key in fields and kind not in fields:
            raise node.at(key).error(f"belongs to '{kind}' probes only; remove it")
    return Probe(**fields)


def check_observable(setup: Setup, node: Node) -> None:
    """Refuse a condition that this setup, read from `node`, has no way to see."""
    if setup.probes and setup.ready is None:
        raise node.at("probes").error("only a server is probed; add 'ready' with the URL that says it is up")
    if setup.reference and setup.replies is None and not any(probe.chat for probe in setup.probes):
        raise node.at("reference").error("nothing gives replies to compare; add a 'chat' probe or 'replies'")
    if found := _unobservable(setup):
        key, problem = found
        if "bug" in node.at("expect").entries():
            raise node.at("expect", "bug", key).error(problem)
        raise node.error(f"the inherited '{key}' {problem}, or give this reduction its own 'expect'")


def _unobservable(setup: Setup) -> tuple[str, str] | None:
    bug = setup.expect.bug
    if bug.reply and setup.replies is None and not any(probe.chat for probe in setup.probes):
        return "reply", "can never be seen, since nothing gives replies; add a 'chat' probe or 'replies'"
    if bug.reply == "diverged" and setup.reference is None:
        return "reply", "can never be seen, since there is nothing to diverge from; add 'reference: {file: NAME}'"
    if bug.status is not None and not any(probe.chat or probe.http for probe in setup.probes):
        return "status", "can never be seen, since no probe makes a request; add an 'http' or 'chat' probe"
    if bug.hang and setup.ready and not setup.probes:
        return "hang", "can never be seen, since a server hangs only when a probe times out; add a probe"
    return None
