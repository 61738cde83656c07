"""Chooses a scenario's keys from a report's facts, and writes down every guess."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from reprofarm.environment.catalogue import BaseImage
from reprofarm.intake.cards import find_card_count, model_of
from reprofarm.intake.facts import Facts, ParsedReport
from reprofarm.intake.launch import LaunchDraft
from reprofarm.intake.mentions import TAGGED
from reprofarm.intake.questions import open_questions
from reprofarm.intake.symptoms import expected_bug
from reprofarm.intake.toolkits import TOOLKIT_TITLES
from reprofarm.scenario.pins import parse_package_list
from reprofarm.scenario.schema import Hardware
from reprofarm.vendors import product_named

_PLAIN_IMAGE = "python-3.11"
_INFERENCE_ENGINES = ("sglang", "llama.cpp", "vllm")  # if a report names several, the first of these is its own
_ALWAYS_PINNED = ("vllm", "sglang", "torch", "transformers")
_FEW_PACKAGES = 8  # a report that names no more than this names them because they matter
_WHOLE_LIST = 15  # with fewer packages than this, the reporter is asked for `pip list`
# A pattern for a container's options, and what they grant. A scenario is drafted without these.
_PRIVILEGES = (
    (r"privileged", "full privileges"),
    (r"(?:^| )(?:-v|--volume|--mount) |volumes:", "host folders"),
    (r"(?:ipc|net(?:work)?(?:_mode)?|pid):? ['\"]?host", "the host's namespaces"),
    (r"cap[-_]add|security[-_]opt", "added capabilities"),
)


class ImageChoice(NamedTuple):
    """The image of a draft. `name` is None if the catalogue has none for the vendor."""

    name: str | None
    assumed: str | None = None  # the guess that was made, as a sentence


class Draft:
    """A scenario drafted from a report, with the guesses that were made and the questions that remain."""

    def __init__(self, parsed: ParsedReport, catalogue: Sequence[BaseImage]) -> None:
        self.parsed = parsed
        self.facts = parsed.facts
        self.inference_engine = _inference_engine(parsed.frameworks)
        self.assumed: list[str] = []

        self.image = _choose_image(self.facts, self.inference_engine, catalogue)
        if self.image.assumed:
            self.assumed.append(self.image.assumed)
        self.launch = LaunchDraft(parsed)
        self.hardware = self._draft_hardware()
        package_list = "\n".join(f"{name}=={version}" for name, version in self.facts.packages.items())
        self.snapshot = parse_package_list(package_list)
        self.pins = self._draft_pins()
        self.bug = expected_bug(parsed.symptom)
        self.needs_replies = bool(self.bug and "reply" in self.bug and not self.launch.ready)

        self.assumed += self.launch.assumed
        self.assumed += self._other_guesses()
        self.questions = open_questions(self._missing(), self.facts.language)

    @property
    def blocked_by(self) -> list[str]:
        """What must be filled in before a run means anything."""
        return [question.blocks for question in self.questions if question.blocks]

    @property
    def title(self) -> str:
        """The report's own heading, or else its failure with the framework and the card."""
        opening = self.parsed.text.opening.raw
        heading = re.match(r"# +(.{12,})|((?:\[\w+\]|【|\w+\.? bug:).{8,})", opening)  # "# Title", "[Bug]: Title"
        if heading and len(opening) < 300:
            return " ".join((heading[1] or heading[2]).split())

        symptom = self.parsed.symptom
        if symptom is None:
            title = "A reported failure"
        elif symptom.log_error and symptom.failure.kind == "exception":
            title = str(symptom.failure)
        else:
            title = symptom.failure.message.partition("\n")[0] or symptom.failure.type
        title = title[:100]
        where = self.parsed.frameworks[:1]
        if self.facts.gpu:
            where.append(self.facts.gpu)
        if where:
            title += f" ({' on '.join(where)})"
        return " ".join(title.split())

    @property
    def tags(self) -> list[str]:
        """The frameworks, the vendor, and the kind of failure unless that is an ordinary one."""
        tags = list(self.parsed.frameworks)
        if self.facts.vendor:
            tags.append(self.facts.vendor)
        if self.facts.failure and self.facts.failure.kind not in ("exception", "other"):
            tags.append(self.facts.failure.kind)
        return tags

    def _draft_hardware(self) -> Hardware | None:
        if not self.facts.vendor:
            if not self.inference_engine:  # an inference engine needs a card, so the reporter is asked instead
                self.assumed.append("No card is needed; the report names none.")
            return None
        model = model_of(self.facts.gpu or "")
        arch = None
        if model:
            known = product_named(model)
            if known:
                model = known[1].model
        elif self.facts.arch:
            arch = self.facts.arch
        else:
            self.assumed.append(f"Any {self.facts.vendor} card will do; the report names no model.")
        return Hardware(self.facts.vendor, model, arch, self._draft_card_count(), driver=self.facts.driver)

    def _draft_card_count(self) -> int:
        if self.launch.card_count:
            return self.launch.card_count
        if self.launch.ready and self.inference_engine in ("vllm", "sglang"):
            return 1  # their default
        count = self._reporters_card_count()
        basis = "as many as the reporter had"
        if count is None:
            count = 1
            basis = "a guess"
        cards = "1 card" if count == 1 else f"{count} cards"
        self.assumed.append(f"The run takes {cards}, {basis}; no launch option gives the count.")
        return count

    def _reporters_card_count(self) -> int | None:
        """Returns how many cards the reporter made visible, or else says that they have."""
        visible = [value for name, value in self.facts.env.items() if name.endswith("VISIBLE_DEVICES")]
        if visible and visible[0]:
            return min(64, visible[0].count(",") + 1)
        owned = find_card_count(self.parsed.text, self.parsed.card)
        if owned is None:
            return None
        return max(1, owned)

    def _draft_pins(self) -> list[str]:
        """Returns pins for all packages of a short list, and for the central ones of a long list."""
        # A version that is known only from the image's tag is in that image already.
        names = [name for name in self.snapshot if self.parsed.packages[name].weight != TAGGED]
        if len(names) > _FEW_PACKAGES:
            names = [name for name in names if name in self.parsed.frameworks or name in _ALWAYS_PINNED]
        pins = []
        for name in names:
            # Xinference shows its release with a fourth number.
            version = re.sub(r"^([0-9]+[.][0-9]+[.][0-9]+)[.]0$", r"\1", self.snapshot[name])
            pins.append(f"{name}=={version}")
        return pins

    def _other_guesses(self) -> list[str]:
        guesses = []
        container = self.parsed.container
        if container:
            privileges = [name for pattern, name in _PRIVILEGES if re.search(pattern, container.settings)]
            if privileges:
                guesses.append(f"The bug does not need what the reporter's container had: {', '.join(privileges)}.")
        if self.facts.date:
            day = "the day that it was filed" if self.parsed.report.filed else "the latest date in the report"
            guesses.append(f"What is not pinned resolves as of {self.facts.date}, {day}.")
        symptom = self.parsed.symptom
        if symptom and symptom.log_error is None and self.bug:
            guesses.append(f"The failure is as described on line {symptom.line}; no log line states it.")
        if self.bug and "hang" in self.bug and self.launch.ready:
            guesses.append("The server gets ready, and a request then hangs; one that never starts is `different`.")
        engine = self.inference_engine
        if self.facts.image is None and engine in ("vllm", "sglang") and engine not in self.snapshot:
            guesses.append(f"Any {engine} that the image has will do; the report gives no version.")
        return guesses

    def _missing(self) -> dict[str, str]:
        """Returns what to ask the reporter for: a key of `QUESTIONS` -> the detail that is missing."""
        facts = self.facts
        is_llama_cpp = self.inference_engine == "llama.cpp" and "llama-cpp-python" not in facts.packages
        runs_llama_cpp = is_llama_cpp and not re.search(r"^(?:python|vllm|xinference)", self.launch.command or "")
        has_hub_model = "hf:" in " ".join(self.launch.assets.values())
        should_ask = {
            "failure": self.bug is None,
            "replies": self.needs_replies and self.launch.command,
            "build": runs_llama_cpp and not facts.image,
            "vendor": not facts.vendor and self.inference_engine,
            "base": self.image.name is None,
            "gpu": facts.vendor and not facts.gpu,
            "toolkit": facts.toolkit.name and not facts.toolkit.version,
            "driver": facts.vendor == "hygon" and not facts.driver,
            "image": not facts.image and self.image.name and not runs_llama_cpp,
            "packages": len(self.snapshot) < _WHOLE_LIST and not runs_llama_cpp,
            "model": self.inference_engine and not facts.model and not has_hub_model,
        }
        missing = {name: "" for name, condition in should_ask.items() if condition}
        if "toolkit" in missing:
            missing["toolkit"] = TOOLKIT_TITLES.get(facts.toolkit.name or "", "")
        return missing | self.launch.missing


def _inference_engine(frameworks: Sequence[str]) -> str:
    for name in _INFERENCE_ENGINES:
        if name in frameworks:
            return name
    return ""


def _choose_image(facts: Facts, inference_engine: str, catalogue: Sequence[BaseImage]) -> ImageChoice:
    """Chooses the reporter's own image, or else the nearest in the catalogue."""
    if facts.image:
        return _reported_image(facts.image, catalogue)
    if facts.vendor in (None, "nvidia"):
        return ImageChoice(_PLAIN_IMAGE, f"The image is {_PLAIN_IMAGE} with public wheels; the report names no image.")
    candidates = [base for base in catalogue if base.vendor == facts.vendor and base.toolkit]
    if not candidates:
        return ImageChoice(None)
    base = max(candidates, key=lambda candidate: _image_rank(candidate, facts, inference_engine))
    reason = _explain_image(base, facts)
    return ImageChoice(base.name, f"The image is {base.name}, {reason}; the report names no image.")


def _reported_image(reference: str, catalogue: Sequence[BaseImage]) -> ImageChoice:
    for base in catalogue:
        if base.reference == reference.removeprefix("docker.io/"):
            return ImageChoice(base.name)
    if "/" not in reference:
        return ImageChoice(reference, f"The image {reference} can be had here; it may be the reporter's own build.")
    has_version_tag = re.search(r":[^/]*\d[._]?\d[^/]*$", reference)
    if "@" not in reference and not has_version_tag:
        return ImageChoice(reference, f"The image {reference} is still what the reporter pulled; such a tag moves.")
    return ImageChoice(reference)


def _image_rank(base: BaseImage, facts: Facts, inference_engine: str) -> tuple[bool, bool, bool, int, bool]:
    """Returns a key by which the image that suits a report best sorts last.

    The inference engine matters most, since a vendor's build of it cannot be installed from the public index.
    """
    reference = base.reference or ""
    has_right_engine = (inference_engine == "sglang") == ("sglang" in reference)
    engine_version = re.match(r"[\d.]*\d", facts.packages.get(inference_engine, ""))
    has_engine_version = False
    if engine_version:
        has_engine_version = bool(re.search(rf"(?<![\d.]){re.escape(engine_version[0])}(?!\d)", reference))

    release = _toolkit_release(base)
    wanted = _version_numbers(facts.toolkit.version or "")
    if not wanted:  # then the engine's version decides, and after that the newest toolkit
        return has_right_engine, False, has_engine_version, _as_number(release), has_engine_version
    is_same_series = release[:2] == wanted[:2]
    distance = abs(_as_number(release) - _as_number(wanted))
    return has_right_engine, is_same_series, False, -distance, has_engine_version


def _explain_image(base: BaseImage, facts: Facts) -> str:
    toolkit = TOOLKIT_TITLES.get(facts.toolkit.name or "", "the toolkit")
    wanted = facts.toolkit.version
    if wanted is None:
        return f"a guess, as no version of {toolkit} is given"
    wanted_numbers = _version_numbers(wanted)
    if _toolkit_release(base)[: len(wanted_numbers)] == wanted_numbers:
        return f"the catalogue's for {toolkit} {wanted}"
    return f"the catalogue's nearest, as it has none for {toolkit} {wanted}"


def _toolkit_release(base: BaseImage) -> tuple[int, ...]:
    if not base.toolkit:
        return ()
    return _version_numbers(base.toolkit.version)


def _version_numbers(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d{1,6}", version)[:3])


def _as_number(numbers: tuple[int, ...]) -> int:
    """Returns one number for a version, so that the distance between two can be measured."""
    return sum(number * weight for number, weight in zip(numbers, (1000, 100, 1), strict=False))
