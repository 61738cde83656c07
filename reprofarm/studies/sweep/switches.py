"""The catalogue of switches, which of them suit a setup, and the change that each makes to it."""

import re
from collections.abc import Iterable
from pathlib import Path

from reprofarm.scenario.changes import SHARED_KEYS
from reprofarm.scenario.document import Node
from reprofarm.scenario.folder import folder_entries
from reprofarm.scenario.pins import NAME, canonical_name, pin_name
from reprofarm.scenario.readers import (
    Keys,
    choice,
    integer,
    list_of,
    load_document,
    mapping_of,
    one_line,
    read_versioned_fields,
    record,
    scalar,
)
from reprofarm.scenario.schema import Change, Scenario, Setup
from reprofarm.scenario.values import compile_regex, parse_name
from reprofarm.value import Value
from reprofarm.vendors import VENDOR_NAMES

FORMAT = 1
FILE_NAME = "switches.yaml"
_MAX_SCRIPT_BYTES = 2**20
# The rest of one shell command, up to a separator, a redirection or a comment that is not quoted.
_ARGUMENTS = re.compile(
    r"""(?:(?!\s+\d*[<>]|\s+\#)(?:\\.|'[^']*'|"(?:\\.|[^"\\])*"|\$\([^()]*\)|[^;&|<>()`'"\n]))*""", re.S
)
# What separates two commands, when another command follows.
_SEPARATOR = re.compile(r"(?:&&|;|(?<!\\)\n)(?=\s*\S)")


class Switch(Value, frozen=True):
    """One entry of the catalogue: variables or flags that are known to avoid some bugs."""

    about: str = ""
    source: str = ""
    env: dict[str, str | None] = {}
    flags: str = ""
    command: str = ""  # a regex for the command of `launch` that takes the flags
    stack: tuple[str, ...] = ()  # packages, of which the scenario must have one
    vendors: tuple[str, ...] = ()
    min_cards: int = 0


class SetupProfile(Value, frozen=True):
    """What a setup is known to use, even before it is built."""

    names: frozenset[str]  # its packages, its tags and the words of its launch
    vendor: str | None
    cards: int
    scripts: str  # the text of all its scripts


# The catalogue

_KEYS: Keys = {
    "about": one_line,
    "source": one_line,
    "env": SHARED_KEYS["env"],
    "flags": one_line,
    "command": scalar(lambda written: compile_regex(written).pattern),
    "stack": list_of(scalar(canonical_name)),
    "vendors": list_of(choice(*VENDOR_NAMES)),
    "min_cards": integer(0, 1024),
}


def load_switches(workspace_root: Path) -> dict[str, Switch]:
    """Returns the shipped switches and the workspace's own, by name. The workspace's replace those of the same name."""
    switches = _read_catalogue(Path(__file__).with_name(FILE_NAME))
    workspace_file = workspace_root / FILE_NAME
    if workspace_file.exists():
        switches |= _read_catalogue(workspace_file)
    return switches


def _read_catalogue(file: Path) -> dict[str, Switch]:
    keys: Keys = {"switches": mapping_of(_read_switch, key=parse_name)}
    fields = read_versioned_fields(load_document(file, "catalogue of switches"), FORMAT, keys)
    return dict(fields.get("switches", {}))


def _read_switch(node: Node) -> Switch:
    switch = record(Switch, _KEYS)(node)
    if not switch.env and not switch.flags:
        raise node.error("changes nothing; give it 'env' or 'flags'")
    return switch


# Which switches suit a setup


def profile_of(scenario: Scenario, setup: Setup, installed: Iterable[str], image_vendor: str | None) -> SetupProfile:
    """Returns what a setup uses. `installed` holds the names of its packages, if it has been built."""
    names = {*installed, *setup.snapshot}
    names.update(pin_name(pin) for pin in setup.pins)
    names.update(canonical_name(tag) for tag in scenario.tags)
    for word in re.findall(NAME, setup.launch):
        names.add(canonical_name(word))
        names.add(canonical_name(word.partition(".")[0]))  # the package of `python -m vllm.entrypoints`
    cards = setup.hardware.count if setup.hardware else 0
    return SetupProfile(frozenset(names), _vendor(scenario, setup, image_vendor), cards, _read_scripts(scenario.folder))


def _vendor(scenario: Scenario, setup: Setup, image_vendor: str | None) -> str | None:
    """Returns the vendor of the setup's hardware, else of its image, else of the reported setup's hardware."""
    if setup.hardware and setup.hardware.vendor:
        return setup.hardware.vendor
    if image_vendor:
        return image_vendor
    reported = scenario.setups[0].hardware
    return reported.vendor if reported else None


def _read_scripts(folder: Path) -> str:
    texts = []
    for entry in folder_entries(folder):
        file = folder / entry
        is_script = entry.suffix in (".py", ".sh") and file.is_file() and not file.is_symlink()
        if is_script and file.stat().st_size <= _MAX_SCRIPT_BYTES:
            texts.append(file.read_text(errors="replace"))
    return "\n".join(texts)


def suits(switch: Switch, profile: SetupProfile, setup: Setup) -> bool:
    """Says whether a switch is worth trying. One whose variable the scenario itself names always is."""
    if any(name in setup.env or _has_word(profile.scripts, name) for name in switch.env):
        return True
    if switch.stack and profile.names.isdisjoint(switch.stack):
        return False
    if switch.vendors and profile.vendor not in (None, *switch.vendors):
        return False
    return profile.cards >= switch.min_cards


# The change that a switch makes


def change_for(switch: Switch, profile: SetupProfile, setup: Setup) -> Change | None:
    """Returns the change that sets a switch, or None if the setup has it already or has no command that takes it."""
    env = {}
    launch = setup.launch
    for name, value in switch.env.items():
        if name not in setup.env or setup.env[name] != value:
            env[name] = value
        launch = _replace_assignment(launch, name, value)

    if switch.flags and not _has_word(launch, switch.flags):
        end = _end_of_command(switch, profile, launch)
        if end is None:
            return None
        launch = f"{launch[:end]} {switch.flags}{launch[end:]}"

    if launch != setup.launch:
        return Change(env=env, launch=launch)
    if env:
        return Change(env=env)
    return None


def _replace_assignment(launch: str, name: str, value: str | None) -> str:
    """Puts the new value into an assignment such as `NAME=1 vllm serve`, which would otherwise override `env`."""
    if value is None or not re.fullmatch(r"[\w.:,/+-]*", value):
        return launch
    return re.sub(rf"(?<![\w$-]){re.escape(name)}=(?:'[^']*'|\"[^\"]*\"|[^\s;&|]*)", f"{name}={value}", launch)


def _end_of_command(switch: Switch, profile: SetupProfile, launch: str) -> int | None:
    """Returns where in `launch` a switch's flags go, or None if no command takes them.

    They go after the command that the switch names. They go after the last command if the switch names none, or if a
    script of the scenario mentions the flag.
    """
    if switch.command:
        match = re.search(switch.command, launch)
        if match:
            return _end_of_arguments(launch, match.start())
        if not _has_word(profile.scripts, switch.flags.split()[0]):
            return None
    last_start = max((separator.end() for separator in _SEPARATOR.finditer(launch)), default=0)
    return _end_of_arguments(launch, last_start)


def _end_of_arguments(launch: str, start: int) -> int:
    start = len(launch) - len(launch[start:].lstrip())
    arguments = _ARGUMENTS.match(launch, start)
    if arguments is None:
        return start
    return start + len(arguments[0].rstrip())


def _has_word(text: str, word: str) -> bool:
    return re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", text) is not None
