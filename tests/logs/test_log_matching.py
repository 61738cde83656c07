import pickle

import pytest

from reprofarm.logs.matching import log_shows, match_log
from reprofarm.logs.watch import BugWatcher

FRAME = 'Traceback (most recent call last):\n  File "a.py", line 3, in run\n'
QUOTED = FRAME + "    check(x, \"No suitable kernel\")\nNameError: name 'x' is not defined\n"
RAISED = FRAME + "    launch()\ntorch.OutOfMemoryError: No suitable kernel.\nTry another shape\n\nor another card\n"
SPEED = {"regex": r"speed: ([\d.,]+)", "below": 10}

CASES = [
    ({"exception": "OutOfMemoryError"}, RAISED, True),
    ({"exception": "torch.cuda.OutOfMemoryError"}, RAISED, True),
    ({"exception": "numpy.OutOfMemoryError"}, RAISED, False),
    ({"exception": "MemoryError"}, RAISED, False),
    ({"exception": "OutOfMemoryError", "message": "kernel. Try  another"}, RAISED, True),
    ({"message": "or another card"}, RAISED, True),
    ({"exception": "NameError", "message": "No suitable"}, QUOTED + RAISED, False),
    ({"message": "No suitable kernel"}, "No suitable kernel\n", False),
    ({"message": "No suitable kernel"}, QUOTED, False),
    ({"log": "No suitable kernel"}, QUOTED, False),
    ({"log": "No suitable kernel"}, " ".join(QUOTED.split()), False),
    ({"log": "No suitable kernel"}, QUOTED.replace("  ", ""), False),
    ({"regex": "No suit.ble"}, QUOTED.replace("\n", "\n[rank0]: "), False),
    ({"log": "slow path"}, 'a.py:3: UserWarning: careful\n  tell(a or "slow path")\n', False),
    ({"log": "careful"}, "a.py:3: UserWarning: careful\n  tell(a)\n", True),
    ({"log": "line 3, in run"}, QUOTED, True),
    ({"log": "all done"}, "\x1b[32mall\x1b[0m done", True),
    ({"regex": "^done$"}, "start\r\ndone\r\nend", True),
    ({"exception": "OutOfMemoryError", "log": "ready"}, RAISED, False),
    ({"metric": SPEED}, "speed: 50\nspeed: 2.5\n", True),
    ({"metric": SPEED}, "speed: 2.5\nspeed: 50\n", False),
    ({"metric": SPEED}, "speed: 1,200.5\n", False),
    ({"metric": SPEED}, "speed: ...\n", False),
    ({"metric": {"regex": r"took (\d+)", "above": 0}}, "took 1", True),
]


@pytest.mark.parametrize(("bug", "text", "wanted"), CASES)
def test_conditions(bug, text, wanted):
    assert all(match_log(bug, text).held.values()) == wanted


@pytest.mark.parametrize(("bug", "text", "wanted"), CASES)
def test_the_watcher_agrees_however_the_stream_is_cut(bug, text, wanted):
    for size in (1, 7, len(text)):
        watcher = BugWatcher(bug)
        for start in range(0, len(text), size):
            watcher.feed(text[start : start + size])
        assert watcher.feed("") == wanted, size


def test_only_given_conditions_are_answered():
    match = match_log({"message": "kernel", "signal": "SIGSEGV", "metric": SPEED, "exit": 1, "log": None}, RAISED)
    assert match.held == {"message": True, "signal": False, "metric": False}
    assert (match.failure, match.metric) == (match.failures[0], None)


def test_a_logged_signal_is_the_matching_failure():
    match = match_log({"signal": "SIGSEGV"}, "Killed\nSegmentation fault (core dumped)\n")
    assert (match.held, match.failure.line) == ({"signal": True}, 2)


def test_healthy_conditions_must_all_hold():
    assert log_shows({}, "")
    assert log_shows({"log": "ok", "regex": r"^\d+$"}, "ok\n12\n")
    assert not log_shows({"log": "ok", "regex": r"^\d+$"}, "ok\n")


def test_a_watcher_with_nothing_to_see_never_fires():
    assert not BugWatcher({"signal": "SIGSEGV", "hang": True}).feed("Segmentation fault\n")


def test_a_half_written_number_is_not_kept():
    watcher = BugWatcher({"metric": SPEED})
    assert [watcher.feed(chunk) for chunk in ("speed: 1", "20\n", "")] == [False, False, False]


@pytest.mark.parametrize("ending", ["\n", " "])
def test_conditions_far_apart_are_remembered_in_flat_memory(ending):
    watcher = BugWatcher({"log": "ready", "exception": "OutOfMemoryError"})
    watcher.feed("ready\n")
    assert not any(watcher.feed(f"one more step{ending}" * 5000) for _ in range(40))
    assert len(pickle.dumps(watcher)) < 400_000
    assert watcher.feed("\n" + RAISED)


def test_source_stays_quoted_when_its_frame_has_left_the_window():
    watcher = BugWatcher({"regex": "No suitable kernel"})
    watcher.feed(QUOTED + "x" * 32_600 + "\n")
    assert not any(watcher.feed("...\n") for _ in range(60))
