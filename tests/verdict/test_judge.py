"""The verdict function, as a table."""

import pytest

from reprofarm.scenario.schema import Bug, Expect, Healthy, Metric, Setup
from reprofarm.verdict.conditions import CONDITIONS
from reprofarm.verdict.evidence import Evidence
from reprofarm.verdict.judge import judge
from reprofarm.verdict.offline import judge_log
from reprofarm.verdict.rates import Rate, rate_of


def traceback(error):
    return f'Traceback (most recent call last):\n  File "a.py", line 1, in f\n    g()\n{error}\n'


BOOM = Bug(exception="ValueError", message="boom")
SLOW = Bug(metric=Metric(r"([\d.]+) tok/s", below=10))
FAULT = "Memory access fault by GPU node-2 (Agent handle: 0x55) on address 0x7f00. Reason: Unknown.\n"
LOSS = Bug(metric=Metric(r"(?:train|eval)[(]loss[)]=([\d.]+)", above=5))
DONE = Healthy(log="all done")
WARNED = "WARNING:root:the fused kernel is unusable\n" + traceback("ValueError: boom")
WRAPPED = traceback("ValueError: boom") + traceback("RuntimeError: Engine core initialization failed.")


def setup_for(bug, healthy=None):
    return Setup("reported", "image", "launch", Expect(bug, healthy or Healthy()))


def judged(bug, log="", ended_by="exit", code=0, healthy=None, **evidence):
    run_evidence = Evidence(ended_by, code if ended_by == "exit" else None, judged_bytes=len(log.encode()), **evidence)
    return judge(setup_for(bug, healthy), run_evidence, log.encode())


@pytest.mark.parametrize(
    ("bug", "run", "verdict", "kind"),
    [
        (BOOM, {"log": traceback("ValueError: boom"), "code": 1}, "reproduced", "exception"),
        (BOOM, {"log": traceback("ValueError: other"), "code": 1}, "different", "exception"),
        (BOOM, {"log": traceback("KeyError: 'boom'"), "code": 1}, "different", "exception"),
        (BOOM, {}, "clean", None),
        (BOOM, {"code": 5}, "different", "other"),
        (BOOM, {"code": 139}, "different", "signal"),
        (BOOM, {"log": FAULT}, "different", "gpu-fault"),
        (BOOM, {"log": FAULT, "code": 134}, "different", "gpu-fault"),
        (BOOM, {"ended_by": "timeout"}, "different", "hang"),
        (BOOM, {"oom_kills": 1}, "different", "signal"),
        (BOOM, {"ended_by": "bug-seen"}, "different", "other"),
        (BOOM, {"ended_by": "preflight", "problem": "no device"}, "error", None),
        (BOOM, {"healthy": Healthy(log="done")}, "different", "other"),
        (BOOM, {"healthy": Healthy(regex="do+ne"), "log": "done"}, "clean", None),
        (Bug(exit=3), {"code": 3}, "reproduced", "other"),
        (Bug(exit=0, log="wrong"), {"log": "wrong"}, "reproduced", "other"),
        (Bug(exit=3, log="wrong"), {"code": 3}, "different", "other"),
        (Bug(signal="SIGSEGV"), {"code": 139}, "reproduced", "signal"),
        (Bug(signal="SIGSEGV"), {"code": 134}, "different", "signal"),
        (Bug(signal="SIGKILL"), {"oom_kills": 1, "code": 1}, "reproduced", "signal"),
        (Bug(signal="SIGKILL"), {"ended_by": "timeout"}, "different", "hang"),
        (Bug(log="Memory access fault"), {"log": FAULT, "ended_by": "bug-seen"}, "reproduced", "gpu-fault"),
        (Bug(hang=True, log="sent"), {"ended_by": "timeout", "log": "sent"}, "reproduced", "hang"),
        (Bug(hang=True, log="sent"), {"ended_by": "timeout"}, "different", "hang"),
        (SLOW, {"log": "3.5 tok/s"}, "reproduced", "slow"),
        (SLOW, {"log": "3.5 tok/s\n80 tok/s"}, "clean", None),
        (SLOW, {"log": "no figure"}, "different", "other"),
        (Bug(metric=Metric(r"accuracy (\S+)", below=0.5)), {"log": "accuracy 0.1"}, "reproduced", "wrong-output"),
        (LOSS, {"log": "train(loss)=2.5\ntrain(loss)=NaN"}, "different", "wrong-output"),
        (LOSS, {"log": "train(loss)=2.5\neval(loss)=inf"}, "reproduced", "wrong-output"),
        (LOSS, {"log": "train(loss)=nan\ntrain(loss)=2.5\ntrain(loss)=information"}, "clean", None),
        (SLOW, {"log": "80 tok/s\ninf tok/s"}, "different", "wrong-output"),
        (SLOW, {"log": "2 tok/s\n" + traceback("KeyError: 'x'"), "code": 1}, "different", "exception"),
        (SLOW, {"log": "2 tok/s\n", "ended_by": "timeout"}, "different", "hang"),
        (SLOW, {"log": "2 tok/s\n" + traceback("AssertionError: too slow"), "code": 1}, "reproduced", "slow"),
        (SLOW, {"log": "2 tok/s\n", "stalled_seconds": 30}, "error", None),
        (BOOM, {"log": WARNED + "all done", "healthy": DONE}, "clean", None),
        (BOOM, {"log": "falling back\n" + traceback("ValueError: boom") + "all done", "healthy": DONE}, "clean", None),
        (BOOM, {"log": WARNED, "healthy": DONE}, "reproduced", "exception"),
        (BOOM, {"log": WARNED}, "reproduced", "exception"),
        (BOOM, {"log": "all done\n" + WARNED, "healthy": DONE, "code": 1}, "reproduced", "exception"),
        (
            BOOM,
            {"log": f"all done\n{WARNED}{traceback('OSError: x')}", "healthy": DONE, "code": 1},
            "different",
            "exception",
        ),
        (BOOM, {"log": traceback("ValueError: boom") + "all done", "healthy": DONE}, "reproduced", "exception"),
        (Bug(message="no such arch"), {"log": "probing\nno such arch: gfx906\n", "code": 1}, "reproduced", "other"),
        (Bug(message="no such arch"), {"log": "no such arch: gfx906\n"}, "clean", None),
        (Bug(message="no such arch"), {"log": "INFO no such arch, using another\n", "code": 1}, "different", "other"),
        (BOOM, {"log": "helper exited with code -9", "uses_kill_9": True}, "clean", None),
        (BOOM, {"log": "helper exited with code -9"}, "different", "signal"),
    ],
)
def test_verdicts(bug, run, verdict, kind):
    judgement = judged(bug, **run)
    assert (judgement.verdict, judgement.failure and judgement.failure.kind) == (verdict, kind)


def test_every_key_of_a_bug_is_judged():
    """A key that is missing from `CONDITIONS` would be ignored, and runs that do not meet it called `reproduced`."""
    assert set(CONDITIONS) == set(Bug.__struct_fields__) - {"min_share"}


@pytest.mark.parametrize("bug", [BOOM, Bug(exception="RuntimeError"), Bug(exception="OSError")])
def test_the_failure_is_the_root_cause_whatever_was_expected(bug):
    assert judged(bug, WRAPPED, code=1).failure.type == "ValueError"


def test_a_metrics_fingerprint_does_not_depend_on_its_value():
    assert judged(SLOW, "3 tok/s").failure.fingerprint == judged(SLOW, "4 tok/s").failure.fingerprint


@pytest.mark.parametrize(
    ("bug", "log", "verdict"),
    [
        (Bug(exception="ValueError", exit=1), traceback("ValueError: x"), "reproduced"),
        (Bug(hang=True, log="sent"), "sent", "unproven"),
        (Bug(log="cache is full", status=500), "the cache is full", "reproduced"),
        (Bug(exit=1), traceback("ValueError: x"), "unproven"),
        (BOOM, WARNED, "reproduced"),
        (BOOM, "all is well", "unproven"),
    ],
)
def test_a_pasted_log_proves_only_what_it_can_show(bug, log, verdict):
    assert judge_log(setup_for(bug), log).verdict == verdict


def test_a_rate_has_wilsons_interval():
    assert rate_of(3, 10) == Rate(0.3, 0.1078, 0.6032)
    assert (rate_of(0, 10).low, rate_of(10, 10).high) == (0, 1)
