"""Tells a GitHub issue that was saved as JSON from a pasted report, which may begin with JSON too."""

import json
import re
from typing import Any

from reprofarm.errors import BadInput

_DECODER = json.JSONDecoder(strict=False)  # pasting turns "\n" into real line breaks
_FIRST_FIELD = re.compile(r'\s*(?:\[\s*)?\{\s*"(\w+)"\s*:')
_BODY_FIELD = re.compile(r'"body"\s*:\s*"')
# `gh` prints the fields in the order of the alphabet, and GitHub's API begins with `url`.
_FIELDS_OF_AN_ISSUE = ("assignees", "author", "body", "closed", "closedAt", "comments", "createdAt")
# An error body or a JSON log line may begin with one of these as well.
_COMMON_FIELDS = ("title", "url", "html_url", "id", "number", "labels", "state")
_SAVE_AGAIN = "save it again with `gh issue view NUMBER --json title,body,url,createdAt,author,comments`"


def read_saved_issue(text: str) -> dict[str, Any] | None:
    """The issue's fields, or None if the text is a pasted report. Raises BadInput if it is an issue but damaged."""
    opening = _FIRST_FIELD.match(text)
    if opening is None:
        return None
    try:
        saved, end = _DECODER.raw_decode(text, len(text) - len(text.lstrip()))
    except (ValueError, RecursionError) as error:
        if _begins_as_an_issue(opening[1], text):
            raise BadInput(f"this is an issue saved as JSON, but {_damage(error, text)}; {_SAVE_AGAIN}") from None
        return None
    issues = saved if isinstance(saved, list) else [saved]
    issue, rest = issues[0], text[end:].strip()
    has_body = isinstance(issue.get("body"), str)
    is_surely_an_issue = "title" in issue and ("body" in issue or opening[1] in _FIELDS_OF_AN_ISSUE)
    if not is_surely_an_issue and (rest or not has_body):
        return None
    if len(issues) > 1 or _FIRST_FIELD.match(rest):
        raise BadInput(f"this JSON holds several issues; take one, and {_SAVE_AGAIN}")
    if not has_body:
        raise BadInput(f"this is an issue saved as JSON, but it has no `body`; {_SAVE_AGAIN}")
    # A log may have been appended to the file.
    return {**issue, "body": f"{issue['body']}\n\n{rest}"} if rest else dict(issue)


def _begins_as_an_issue(first_field: str, text: str) -> bool:
    if first_field in _FIELDS_OF_AN_ISSUE:
        return True
    if first_field == "title" and "\n" not in text.strip():  # cut off before its body, with no report after it
        return True
    return first_field in _COMMON_FIELDS and bool(_BODY_FIELD.search(text))


def _damage(error: Exception, text: str) -> str:
    if not isinstance(error, json.JSONDecodeError):
        return "it is nested too deeply, or holds too long a number"
    is_at_the_end = re.fullmatch(r"[\w\\]{0,8}\s*", text[error.pos :])
    if error.msg.startswith("Unterminated") or is_at_the_end:
        return "it is cut off"
    return f"it is damaged at line {error.lineno}, column {error.colno} ({error.msg.removesuffix(' at')})"
