import subprocess
import sys
import traceback
from pathlib import Path

import pytest

from reprofarm.logs.failures import find_failures, root_cause

FIXTURES = Path(__file__).parent / "fixtures"


def failures_in(name):
    return find_failures((FIXTURES / f"{name}.txt").read_text(encoding="utf-8").partition("\n\n")[2])


def output_of(script):
    command = [sys.executable, "-I", "-S", "-c", script]
    return subprocess.run(command, capture_output=True, text=True, check=False).stderr


def test_interleaved_processes_keep_their_own_frames():
    assert {failure.type: failure.frames for failure in failures_in("interleaved-ranks")} == {
        "ValueError": ("model.py:load", "attn.py:check"),
        "RuntimeError": ("serve.py:<module>",),
    }


def test_a_signal_has_the_frames_of_the_thread_that_got_it():
    assert failures_in("faulthandler")[0].frames == ("serve.py:<module>", "attn.py:decode")


def test_an_exception_that_carries_a_gpu_error_is_only_an_exception():
    assert [failure.kind for failure in failures_in("hip-error-in-exception")] == ["exception"]


def test_a_traceback_is_preferred_to_a_title_with_the_same_error():
    assert root_cause(failures_in("title-then-traceback")).frames[-1] == "attn.py:check"


def test_line_numbers_count_newlines_only():
    text = "quiet\n" * 500 + "10%\r20%\r\x1b[0m30%\r\nKeyError: 'a'\n" + "quiet\n" * 500 + "Killed"
    assert [failure.line for failure in find_failures(text)] == [502, 1003]


def test_a_message_ends_at_the_next_record():
    (failure,) = find_failures("ValueError: one\n  two\nINFO 05-06 10:11:12 [a.py:1] three\n")
    assert failure.message == "one\n  two"


def test_a_traceback_logged_as_a_warning_is_no_root_cause():
    harmless, _ = failures_in("warning-traceback-first")
    assert root_cause([harmless]) is None


def test_every_error_of_a_real_group_and_its_chains():
    try:
        try:
            raise OSError("disk")
        except OSError as error:
            raise ExceptionGroup("both", [ValueError("a"), ExceptionGroup("inner", [TypeError("b")])]) from error
    except ExceptionGroup:
        failures = find_failures(traceback.format_exc())
    assert [failure.type for failure in failures] == [
        "OSError",
        "ExceptionGroup",
        "ValueError",
        "ExceptionGroup",
        "TypeError",
    ]
    assert [failure.message for failure in failures if failure.role == "cause"] == ["disk", "a", "b"]


def test_a_real_stack_dump_on_time_out():
    script = (
        "import faulthandler, time\ndef stuck(): time.sleep(9)\nfaulthandler.dump_traceback_later(.05, exit=1)\nstuck()"
    )
    cause = root_cause(find_failures(output_of(script)))
    assert (cause.kind, cause.frames[0]) == ("hang", "<string>:<module>")


def test_the_package_needs_only_the_standard_library():
    folder = Path(__file__).resolve().parents[2] / "reprofarm"
    assert output_of(f"import sys; sys.path.append({str(folder)!r}); import logs.watch") == ""


@pytest.mark.parametrize("unit", ["a", " ", "a.", "(", "[", '"', "> ", "\r", 'File "', "Error", "1:", "died ", "\x1b["])
def test_an_enormous_line_hides_nothing_after_it(unit):
    text = "Error exit code " + unit * (50_000 // len(unit)) + "\nValueError: found\n"
    assert find_failures(text)[-1].message == "found"
