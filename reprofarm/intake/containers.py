"""Reads a report's containers from `docker run` lines, Compose and Kubernetes files, and Dockerfiles."""

import re
import shlex
import textwrap
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import yaml

from reprofarm.intake.report_text import ReportText
from reprofarm.intake.shell import unquoted

# An option of `docker run` that takes no value: "-it", "--rm".
_SWITCH = re.compile(
    r"-[itdP]+|--(?:rm|privileged|init|detach|interactive|tty|read-only|publish-all|no-healthcheck|oom-kill-disable|replace)"
)
# "registry.example.org:5000/team/image:tag@sha256:..."
_REFERENCE = r"[a-z0-9][\w.-]*(?::\d+)?(?:/[a-z0-9][\w.-]*){0,6}(?::\w[\w.-]{0,127})?(?:@sha256:[0-9a-f]{64})?"
_LONGEST_FILE = 120  # lines
_MOST_FILES = 10


class ReportedContainer(NamedTuple):
    """A container, as a report describes it."""

    image: str | None
    arguments: tuple[str, ...] = ()  # shell words
    entrypoint: str | None = None
    env: tuple[str, ...] = ()  # NAME=VALUE
    settings: str = ""  # the engine's own options, as text


def is_image_reference(name: str) -> bool:
    """Returns whether a name is a valid reference to an image."""
    return len(name) < 400 and ".." not in name and bool(re.fullmatch(_REFERENCE, name, re.ASCII))


def parse_docker_run(words: Sequence[str]) -> ReportedContainer:
    """Reads the words after `docker run`, or after `docker exec`, which names a container in place of an image."""
    options: list[tuple[str, str]] = []
    index = 0
    while index < len(words) and words[index].startswith("-"):
        flag, equals, value = words[index].partition("=")
        has_operand = index + 1 < len(words) and not words[index + 1].startswith("-")
        if re.match(r"-[epvuw][^=]", words[index]):  # "-eNAME=1"
            flag = words[index][:2]
            value = words[index][2:]
        elif has_operand and not equals and not _SWITCH.fullmatch(flag):
            index += 1
            value = words[index]
        options.append((flag, unquoted(value)))
        index += 1

    image = None
    if index < len(words):
        name = unquoted(words[index])
        if is_image_reference(name) and (options or "/" in name or ":" in name):  # not "docker run fails"
            image = name
    return ReportedContainer(
        image,
        arguments=tuple(words[index + 1 :]),
        entrypoint=dict(options).get("--entrypoint"),
        env=tuple(value for flag, value in options if flag in ("-e", "--env")),
        settings=" ".join(f"{flag} {value}" for flag, value in options),
    )


def containers_in_files(report: ReportText) -> Iterator[tuple[int, ReportedContainer]]:
    """Yields each Compose service, pod container and Dockerfile command, with the row of its `image:` or `CMD`."""
    for found in islice(report.find(r"^( *(?:- )?)image: +\S"), _MOST_FILES):
        container = _parse_yaml_container(_mapping_around(report, found.row, len(found.match[1])))
        if container:
            yield found.row, container
    for found in islice(report.find(r"^(?:CMD|ENTRYPOINT) +\[(.*)\] *$"), _MOST_FILES):
        arguments = re.findall(r'"([^"\\]*)"', found.match[1])
        yield found.row, ReportedContainer(None, tuple(_shell_words(arguments)))


def _parse_yaml_container(source: str) -> ReportedContainer | None:
    if re.search(r"[ \[,]\*\w", source):  # a YAML alias, which can expand to a huge value
        return None
    try:
        fields = yaml.load(source, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError):
        return None
    if not isinstance(fields, dict) or not isinstance(fields.get("image"), str):
        return None
    image = fields["image"]
    if not is_image_reference(image):
        image = None
    words = []
    for key in ("entrypoint", "command", "args"):
        words += _shell_words(fields.get(key))
    env = _assignments(fields.get("environment") or fields.get("env"))
    return ReportedContainer(image, tuple(words), env=tuple(env), settings=source)


def _mapping_around(report: ReportText, row: int, indent: int) -> str:
    """Returns the text of the YAML mapping that has a key at this row and indentation."""
    lines = report.lines

    def is_inside(index: int) -> bool:
        return 0 <= index < len(lines) and not lines[index].text[:indent].strip()

    def opens_list_item(index: int) -> bool:
        return index >= 0 and lines[index].text[:indent].strip() == "-"

    start = row
    while is_inside(start) and row - start < _LONGEST_FILE and (is_inside(start - 1) or opens_list_item(start - 1)):
        start -= 1
    end = row
    while is_inside(end + 1) and end - row < _LONGEST_FILE:
        end += 1
    mapping = [line.raw[indent:] for line in lines[start : end + 1] if line.block == lines[row].block]
    return textwrap.dedent("\n".join(mapping))


def _shell_words(value: Any) -> list[str]:
    """Returns a YAML command as shell words. No shell read the original, so all but a bare variable are quoted."""
    if isinstance(value, str):
        try:
            value = shlex.split(value.replace("\\\n", " ").replace("\\ ", " "))
        except ValueError:
            return []
    if not isinstance(value, list):
        return []
    words = []
    for item in value:
        if not isinstance(item, str):
            continue
        if re.fullmatch(r"\$\{?\w+\}?", item):
            words.append(item)
        else:
            words.append(shlex.quote(item))
    return words


def _assignments(env: Any) -> Iterator[str]:
    """Yields NAME=VALUE for each variable in a Compose `environment` or a Kubernetes `env`."""
    if isinstance(env, dict):
        for name, value in env.items():
            if isinstance(value, str):
                yield f"{name}={value}"
    elif isinstance(env, list):
        for item in env:
            if isinstance(item, str):
                yield item
            elif isinstance(item, dict) and isinstance(item.get("value"), str):
                yield f"{item.get('name')}={item['value']}"
