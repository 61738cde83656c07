"""A run's evidence and log, read once for the questions that the judge asks."""

import re
import signal
from functools import cached_property
from typing import TYPE_CHECKING

import msgspec

from reprofarm.logs import failures as logged
from reprofarm.logs.fingerprint import fingerprint
from reprofarm.logs.matching import error_key, match_scan, matching_errors
from reprofarm.scenario.schema import Healthy, Setup
from reprofarm.verdict.evidence import Evidence
from reprofarm.verdict.uncaught import uncaught_in_commands, uncaught_in_workers

if TYPE_CHECKING:
    from reprofarm.verdict.reply_checks import ReplyFinding

# What a shell says of a job: "Killed", "bash: line 1:  7 Killed  sleep 9", "[1]+  Killed  sleep 9".
_SHELLS_NOTICE = re.compile(r"(?:\S+: (?:line|行) \d+[:：] *\d+ |\[\d+\][+-]? +(?:\d+ )?)?(?:Killed|已杀死)(?: |$)")
_ROUTINE_RECORD = re.compile(r"\b(?:DEBUG|INFO|WARN|WARNING)\b")
_LAST_LINES = 5  # where a program that gives up says why
# Where a Python waits for its threads and workers, once its main module has ended.
_WINDING_UP = re.compile(r'(?:threading|util)\.py", line \d+ in (?:_shutdown|_exit_function)$', re.MULTILINE)
_MAIN_MODULE = (":<module>", ":_run_module_as_main")


class Observation:
    def __init__(self, setup: Setup, evidence: Evidence, log: bytes) -> None:
        self.setup, self.bug, self.evidence = setup, setup.expect.bug, evidence
        self._log = log
        # What follows was printed because the agent ended the run: its own kill is no signal.
        self._scan = logged.scan(log[: evidence.judged_bytes].decode(errors="replace"))
        if evidence.uses_kill_9 and not evidence.oom_kills:
            self._scan = _without_own_kills(self._scan, only_the_shells=self.bug.signal == "SIGKILL")
        self._after_stop = log[evidence.judged_bytes :].decode(errors="replace")
        self._conditions = msgspec.to_builtins(self.bug)
        self.uncaught = uncaught_in_commands(evidence.hidden_failures, self._scan, self.shows_healthy_sign)
        self.lost_workers = uncaught_in_workers(self._scan)
        if not setup.ready:  # a server's workers are judged by what happens while it is probed
            self.uncaught += self.lost_workers
        self.match = match_scan(self._conditions, self._with_unlogged_errors())

    def _with_unlogged_errors(self) -> logged.Scan:
        """Returns the log's failures, and those that were sent to a file or are stated only by an exit message."""
        failures = list(self._scan.failures)
        output = self._scan.output
        for each in self.uncaught:
            if each.unlogged_text:
                unlogged = logged.scan(each.unlogged_text)
                failures += [failure._replace(line=0) for failure in unlogged.failures]
                output += "\n" + unlogged.output
        if self.exit_code and not any(failure.role == "cause" for failure in failures):
            failures += matching_errors(self._conditions, self._exit_messages())[-1:] if self.bug.message else []
        return logged.Scan(failures, output)

    def _exit_messages(self) -> list[logged.Failure]:
        """Returns the log's last lines as errors. `sys.exit("why")` prints its message with no class before it."""
        lines = self._scan.output.rstrip().split("\n")
        numbered = list(enumerate(lines, 1))[-_LAST_LINES:]
        return [
            logged.Failure("other", "SystemExit", line.strip(), fingerprint("other", "SystemExit", line), number)
            for number, line in numbered
            if not _ROUTINE_RECORD.search(line)
        ]

    @property
    def exit_code(self) -> int | None:
        """The launch's exit code, or the one that it hid by exiting 0."""
        if self.evidence.exit_code != 0:
            return self.evidence.exit_code
        return next((each.exit_code for each in self.uncaught if each.exit_code), 0)

    @property
    def signal(self) -> str | None:
        """The signal that ended the launch, which a shell reports as 128+N."""
        number = (self.exit_code or 0) - 128
        return signal.Signals(number).name if 0 < number < 32 else None

    @property
    def hung(self) -> bool:
        return self.evidence.ended_by == ("probe-timeout" if self.setup.ready else "timeout")

    @cached_property
    def reply_findings(self) -> list["ReplyFinding"]:
        if not (self.setup.replies or self.evidence.exchanges):
            return []
        from reprofarm.verdict.reply_checks import examine_run

        return examine_run(self.setup, self.evidence)

    @cached_property
    def lines_before_ready(self) -> int:
        return self._log.count(b"\n", 0, self.evidence.server.ready_bytes) if self.evidence.server else 0

    @property
    def output_after_ready(self) -> str:
        return self._scan.output.split("\n", self.lines_before_ready)[-1]

    @cached_property
    def lacks_healthy_sign(self) -> bool:
        return not all(match_scan(msgspec.to_builtins(self.setup.expect.healthy), self._scan).held.values())

    @property
    def shows_healthy_sign(self) -> bool:
        """Whether `expect.healthy` is given, and holds."""
        return self.setup.expect.healthy != Healthy() and not self.lacks_healthy_sign

    @cached_property
    def expected_errors(self) -> list[logged.Failure]:
        """Every logged error that has the bug's `exception` and `message`."""
        return matching_errors(self._conditions, self.match.failures) if error_key(self._conditions) else []

    @property
    def only_warned_of_the_bug(self) -> bool:
        """Whether the expected error was logged, but each time as a warning."""
        return bool(self.expected_errors) and all(error.is_warning for error in self.expected_errors)

    @property
    def has_main_module_crashed(self) -> bool:
        """Whether a Python that was stopped had failed before, and was only waiting for its threads or workers."""
        outermost = (each.frames[0] for each in self.match.failures if each.frames and not each.is_warning)
        return bool(_WINDING_UP.search(self._after_stop)) and any(frame.endswith(_MAIN_MODULE) for frame in outermost)

    @cached_property
    def root_cause(self) -> logged.Failure | None:
        """The logged failure that best explains a bad end. An error that the program lived through explains none."""
        failures = [each for each in self.match.failures if each.role not in ("survived", "handled")]
        return logged.root_cause(
            [each for each in failures if not each.is_warning and each.role == "cause"] or failures
        )

    @cached_property
    def fatal(self) -> logged.Failure | None:
        """A GPU fault or a death by signal, which no exit code excuses."""
        return logged.root_cause([each for each in self.match.failures if each.kind in ("signal", "gpu-fault")])

    @cached_property
    def stuck_frames(self) -> tuple[str, ...]:
        return next((dump.frames for dump in logged.find_failures(self._after_stop) if dump.frames), ())


def _without_own_kills(scan: logged.Scan, *, only_the_shells: bool) -> logged.Scan:
    """A scenario that ends its helper with SIGKILL has not failed by that."""

    def is_own_kill(failure: logged.Failure) -> bool:
        return failure.type == "SIGKILL" and (not only_the_shells or bool(_SHELLS_NOTICE.match(failure.message)))

    return scan._replace(failures=[failure for failure in scan.failures if not is_own_kill(failure)])
