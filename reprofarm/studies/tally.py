"""The runs of one trial, counted. A fault of the farm is kept, but counts for nothing."""

from reprofarm.store.result import Result
from reprofarm.verdict.outcome import Verdict

FAULTS_IN_A_ROW = 3
# The first of these that any run has speaks for all of them.
_PRECEDENCE: tuple[Verdict, ...] = ("reproduced", "different", "clean", "blocked", "error")


class RunCounts:
    def __init__(self, *results: Result) -> None:
        self.results = list(results)

    def count(self, *verdicts: Verdict) -> int:
        return sum(result.verdict in verdicts for result in self.results)

    @property
    def runs(self) -> int:
        return self.count("reproduced", "different", "clean")

    @property
    def seen(self) -> int:
        return self.count("reproduced")

    @property
    def sightings(self) -> list[Result]:
        """The runs that showed the bug."""
        return [result for result in self.results if result.verdict == "reproduced"]

    @property
    def telling(self) -> Result:
        return min(self.results, key=lambda result: _PRECEDENCE.index(result.verdict))

    @property
    def is_hopeless(self) -> bool:
        """Whether more runs would only meet the same block or fault."""
        latest = [result.verdict for result in self.results[-FAULTS_IN_A_ROW:]]
        return "blocked" in latest or latest == ["error"] * FAULTS_IN_A_ROW
