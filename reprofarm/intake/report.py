"""A report as it is kept: pasted text or a saved GitHub issue, made plain and rid of private data."""

import re
from typing import Any

from reprofarm.intake.privacy import without_private_data
from reprofarm.intake.saved_issue import read_saved_issue
from reprofarm.logs.lines import plain
from reprofarm.value import Value

_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b\u2028\u2029\ud800-\udfff\ufffe\uffff]")


class Report(Value, frozen=True):
    text: str  # every line number counts in this
    source: str | None = None
    filed: str | None = None  # a UTC day


def read_report(text: str) -> Report:
    issue = read_saved_issue(text)
    if issue is None:
        return Report(_tidy(text))
    title, url, filed = (
        _text_at(issue, *keys) for keys in (["title"], ["html_url", "url"], ["createdAt", "created_at"])
    )
    parts = [title and f"# {title}", issue["body"], *_follow_ups(issue)]
    day = re.match(r"\d{4}-\d\d-\d\d", filed)
    return Report(_tidy("\n\n".join(filter(None, parts))), _tidy(url)[:500].strip() or None, day[0] if day else None)


def _tidy(text: str) -> str:
    text = _UNPRINTABLE.sub("", plain(text).replace("\r", "\n")).replace("\\_", "_")
    return without_private_data(text)


def _follow_ups(issue: dict[str, Any]) -> list[str]:
    """The reporter's own comments. Other people's describe other machines."""
    comments, reporter = issue.get("comments"), _text_at(issue.get("author"), "login")
    if not reporter or not isinstance(comments, list):
        return []
    own = (each for each in comments if isinstance(each, dict) and _text_at(each.get("author"), "login") == reporter)
    return [_text_at(comment, "body") for comment in own]


def _text_at(record: object, *keys: str) -> str:
    values = (record.get(key) for key in keys) if isinstance(record, dict) else ()
    return next((value for value in values if isinstance(value, str)), "")
