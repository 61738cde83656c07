"""From a bug report to the workspace's next scenario. It runs nothing, and reaches no engine or network."""

import errno
import os
import re
import shlex
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from reprofarm.environment.catalogue import BaseImage, find_base, shipped_images
from reprofarm.errors import BadInput, FarmFault
from reprofarm.files import digest
from reprofarm.hardware.discovery import discover
from reprofarm.intake.architectures import arch_of, stand_in_for
from reprofarm.intake.draft import Draft
from reprofarm.intake.duplicates import Known, Match, find_matches
from reprofarm.intake.facts import Facts, Reading, Source
from reprofarm.intake.findings import Lead, find_leads
from reprofarm.intake.questions import ready_reply
from reprofarm.intake.report import read_report
from reprofarm.intake.writing import RECORD_NAME, REPORT_NAME, SNAPSHOT_NAME, scenario_text
from reprofarm.scenario.listing import load_each
from reprofarm.scenario.loading import load_scenario
from reprofarm.scenario.workspace import Workspace
from reprofarm.value import Value

_Stored = TypeVar("_Stored")
_NO_REPORT = (
    "this does not read as a bug report: it shows no error, and describes no failure of a card, package or command "
    "that capture knows. Give the report's text with its log, or the output of `gh issue view --json title,body`"
)


class Captured(Value, frozen=True):
    scenario: str | None  # None in a preview
    path: Path | None
    facts: Facts
    missing: list[str]  # "name: question"
    blocked_by: list[str]
    reply: str | None
    assumed: list[str]
    findings: list[Lead]
    duplicates: list[Match]
    related: list[Match]
    stand_in: str | None
    sources: dict[str, Source]
    draft: str  # scenario.yaml


class _Record(Value, frozen=True):
    """capture.json."""

    report: str  # its digest
    facts: Facts
    sources: dict[str, Source]


def capture(workspace: Workspace, text: str, *, preview: bool = False) -> Captured:
    reading = Reading(read_report(text))
    if not reading.is_bug_report:
        raise BadInput(_NO_REPORT)
    draft = Draft(reading, list(_catalogue(workspace)))
    record = _Record(digest(reading.report.text), reading.facts, reading.sources)
    captured = _account(draft, find_matches(reading, record.report, _known(workspace)), _stand_in(workspace, draft))
    if preview:
        return captured
    folder = _publish(workspace, _files(draft, captured.draft, record))
    return replace(captured, scenario=folder.name, path=folder)


def _account(draft: Draft, matches: list[Match], stand_in: str | None) -> Captured:
    findings = find_leads(draft.reading)
    notes = [f"Lead: {finding.lead}" for finding in findings]
    notes += [f"{'Same as' if m.relation == 'same' else 'Related to'} {m.scenario}: {m.reason}." for m in matches[:10]]
    return Captured(
        scenario=None,
        path=None,
        facts=draft.facts,
        missing=[f"{gap.name}: {gap.question}" for gap in draft.gaps],
        blocked_by=[gap.blocks for gap in draft.gaps if gap.blocks],
        reply=ready_reply(draft.gaps, draft.facts.language),
        assumed=draft.assumed,
        findings=findings,
        duplicates=[match for match in matches if match.relation == "same"],
        related=[match for match in matches if match.relation == "related"],
        stand_in=stand_in,
        sources=draft.reading.sources,
        draft=scenario_text(draft, [*notes, *filter(None, [stand_in])]),
    )


def _catalogue(workspace: Workspace) -> Iterator[BaseImage]:
    names = {folder.name for root in (workspace.images, shipped_images()) for folder in root.glob("*/")}
    for name in sorted(names):
        with suppress(BadInput):  # a broken folder is for `check` to report
            yield find_base(name, workspace.images)


def _known(workspace: Workspace) -> Iterator[Known]:
    reproduced = _reproduced_fingerprints(workspace)
    for scenario in load_each(workspace, workspace.names())[0]:
        record = _read(scenario.folder / RECORD_NAME, _Record)
        captured = {record.facts.failure.fingerprint} if record and record.facts.failure else set()
        yield Known(scenario, frozenset(captured | reproduced[scenario.name]), record.report if record else None)


class _Fingerprinted(Value, frozen=True):
    fingerprint: str


class _Run(Value, frozen=True):
    """The little of a result.json that is needed here."""

    scenario: str
    verdict: str
    failure: _Fingerprinted | None = None


def _reproduced_fingerprints(workspace: Workspace) -> dict[str, set[str]]:
    fingerprints = defaultdict(set)
    for run in (_read(file, _Run) for file in workspace.results.glob("[0-9]*/result.json")):
        if run and run.verdict == "reproduced" and run.failure:
            fingerprints[run.scenario].add(run.failure.fingerprint)
    return fingerprints


def _read(file: Path, shape: type[_Stored]) -> _Stored | None:
    try:
        return msgspec.json.decode(file.read_bytes(), type=shape) if file.is_file() else None
    except (OSError, ValueError, RecursionError, msgspec.DecodeError):
        return None


def _stand_in(workspace: Workspace, draft: Draft) -> str | None:
    """Only this machine's runners are looked at, since asking the others would need the network."""
    wanted = draft.hardware
    if wanted is None:
        return None
    local = [each for each in workspace.pool().runners if each.engine in ("docker", "process") and not each.host]
    pool = {each.name: discover(Path(each.stand_in_root or "/")).devices for each in local}
    offer = stand_in_for(wanted, draft.facts.arch or arch_of(wanted.model), pool)
    if offer is None:
        return None
    runner, card = offer
    flag = f"--hardware {shlex.quote(card.model or card.arch or '')}"
    return (
        f"No runner on this machine has the {wanted.model}, but {runner}'s {card.model or 'card'} is a {card.arch} "
        f"too. To run it there as a stand-in, give `repro` the flag `{flag}`."
    )


def _files(draft: Draft, scenario: str, record: _Record) -> dict[str, bytes]:
    snapshot = "".join(f"{name}=={version}\n" for name, version in draft.snapshot.items())
    texts = {
        **draft.launch.files,
        "scenario.yaml": scenario,
        SNAPSHOT_NAME: snapshot,
        REPORT_NAME: draft.reading.report.text,
    }
    files = {name: text.encode() for name, text in texts.items() if text}
    return files | {RECORD_NAME: msgspec.json.format(msgspec.json.encode(record)) + b"\n"}


def _publish(workspace: Workspace, files: dict[str, bytes]) -> Path:
    """The folder appears whole or not at all, and only once it is known to load."""
    hidden = workspace.scenarios / f".capture-{os.urandom(6).hex()}"
    try:
        hidden.mkdir()
        for name, content in files.items():
            (hidden / name).write_bytes(content)
        load_scenario(hidden)
        return _take_next_number(hidden)
    except OSError as error:
        raise BadInput(f"the scenario cannot be written here: {error.strerror}", file=workspace.scenarios) from None
    except BadInput as error:
        raise FarmFault(f"the draft does not load, which is a bug in capture: {error.problem}; see --preview") from None
    finally:
        shutil.rmtree(hidden, ignore_errors=True)


def _take_next_number(hidden: Path) -> Path:
    """A rename onto a folder with files in it fails, so of two captures at once only one gets each number."""
    taken = (re.match(r"scenario-([0-9]{1,9})(?![0-9])", name) for name in os.listdir(hidden.parent))
    number = max((int(found[1]) for found in taken if found), default=0)
    while True:
        number += 1
        try:
            return hidden.rename(hidden.with_name(f"scenario-{number:03}"))
        except OSError as error:
            if error.errno not in (errno.EEXIST, errno.ENOTEMPTY, errno.ENOTDIR):
                raise
