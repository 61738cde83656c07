"""What the judge says of one run."""

from typing import TYPE_CHECKING, Literal, NamedTuple

from reprofarm.value import Value

if TYPE_CHECKING:  # whoever only reads a result need not compile the log patterns
    from reprofarm.logs import failures as logged

Verdict = Literal["reproduced", "clean", "different", "blocked", "error"]


class Failure(Value, frozen=True):
    """The root cause, not the wrapper that ends the log."""

    kind: str  # exception, signal, gpu-fault, hang, wrong-output, slow or other
    type: str
    message: str
    fingerprint: str

    def __str__(self) -> str:
        headline = self.message.partition("\n")[0]
        return f"{self.type}: {headline}" if headline else self.type


class Judgement(Value, frozen=True):
    verdict: Verdict
    reason: str
    failure: Failure | None = None
    line: int | None = None  # of the failure, in the log
    notes: tuple[str, ...] = ()  # what to bear in mind beside the verdict


class Trouble(NamedTuple):
    """One way in which a run was not healthy."""

    account: str  # completes "it ..."
    failure: Failure
    line: int | None = None


def failure_from_log(found: "logged.Failure") -> Failure:
    return Failure(found.kind, found.type, found.message, found.fingerprint)


def observed_failure(kind: str, type: str, message: str, identity: str = "", frames: tuple[str, ...] = ()) -> Failure:
    """A failure that no log line states. `identity` is what stays the same between its runs."""
    from reprofarm.logs.fingerprint import fingerprint

    return Failure(kind, type, message, fingerprint(kind, type, identity, frames))


def from_log(account: str, found: "logged.Failure") -> Trouble:
    return Trouble(account, failure_from_log(found), found.line or None)


def lacking(account: str) -> Trouble:
    return Trouble(account, observed_failure("other", "Unhealthy", account, account))
