"""The templates. Every value that they print is scrubbed, and then escaped."""

import re
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

import jinja2
from markupsafe import Markup

from reprofarm import VERSION
from reprofarm.dashboard.privacy import Scrubber
from reprofarm.files import digest
from reprofarm.hardware.devices import describe_devices
from reprofarm.views.terminal import duration

HERE = Path(__file__).parent
SCENARIOS, RUNS = "scenario", "run"  # the site's subfolders
_UNSAFE = re.compile(r"[^A-Za-z0-9._-]+|^\.")
_LONGEST_NAME = 120


def page_path(folder: str, name: str) -> str:
    """Safe both as a file's name and in a link, whatever `name` is."""
    safe = _UNSAFE.sub("_", name)[:_LONGEST_NAME]
    return f"{folder}/{name}.html" if safe == name else f"{folder}/{safe}-{digest(name)[:10]}.html"


class Renderer:
    def __init__(self, scrubber: Scrubber) -> None:
        self.scrubber = scrubber
        self._templates = jinja2.Environment(
            loader=jinja2.FileSystemLoader(HERE / "templates"),
            autoescape=True,
            finalize=self._scrubbed,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        self._templates.filters |= {
            "short": self._short,
            "farms_own": scrubber.farms_own,
            "reason": self._reason,
            "moment": _moment,
            "duration": duration,
            "devices": describe_devices,
            "number": "{:,}".format,
            "percent": _percent,
            "counted": _counted,
            "run_page": lambda run: Markup(page_path(RUNS, run)),
            "scenario_page": lambda name: Markup(page_path(SCENARIOS, name)),
        }

    @cached_property
    def identity(self) -> str:
        """Changes with whatever could change a page, apart from its own data."""
        files = [path for pattern in ("*.py", "templates/*") for path in sorted(HERE.glob(pattern))]
        return digest(VERSION, self.scrubber.identity, [path.read_bytes() for path in files])

    def render(self, template: str, path: str, **values: object) -> str:
        places = {"page": Markup(path), "root": Markup("../" * path.count("/"))}
        return self._templates.get_template(template).render(**places, **values)

    def _scrubbed(self, value: object) -> object:
        if isinstance(value, Markup | int | float):
            return value
        return "" if value is None else self.scrubber.short(str(value))

    def _short(self, text: str, limit: int, keep_end: bool = False) -> str:
        """Scrubbed first, as half a secret would not be known for one."""
        text = self.scrubber.short(text)
        return text if len(text) <= limit else f"…{text[1 - limit :]}" if keep_end else f"{text[: limit - 1]}…"

    def _reason(self, text: str, verdict: str) -> str:
        """Without a verdict the farm speaks of itself. With one, paths are the container's."""
        return self.scrubber.farms_own(text) if verdict in ("blocked", "error", "unproven") else text


def _moment(moment: datetime, form: str = "%Y-%m-%d %H:%M") -> str:
    return format(moment.astimezone(UTC) if moment.tzinfo else moment, form)


def _percent(share: float) -> str:
    """Only none is 0%, and only all is 100%."""
    return "<1%" if 0 < share <= 0.005 else ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def _counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
