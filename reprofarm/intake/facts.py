"""Collects the facts that a report gives, each with the line that it came from."""

import re
from collections.abc import Iterator
from datetime import date
from functools import cached_property

from reprofarm.intake.cards import find_arch, find_card_and_vendor
from reprofarm.intake.commands import choose_launch, find_commands
from reprofarm.intake.containers import ReportedContainer
from reprofarm.intake.images import find_image
from reprofarm.intake.mentions import LOGGED, MEASURED, Mention, best
from reprofarm.intake.packages import FRAMEWORKS, find_packages
from reprofarm.intake.report import Report
from reprofarm.intake.report_text import ReportText
from reprofarm.intake.scripts import find_scripts
from reprofarm.intake.symptoms import find_symptom
from reprofarm.intake.toolkits import TOOLKIT_OF_VENDOR, find_driver, find_toolkit_version
from reprofarm.intake.variables import find_env, find_shell_variables
from reprofarm.logs.failures import scan
from reprofarm.value import Value
from reprofarm.verdict.outcome import Failure

# Words for a build that fails: "[Installation]", "fails to compile", "编译失败".
_BUILD_FAILURE = (
    r"(?i)\[Installation\]|Compile bug|(?:build|compil\w+|install\w*) (?:fail|error)"
    r"|fail\w* to (?:build|compile|install)|(?:编译|安装)(?:失败|报错)"
)
# A model of a well-known family: "Qwen2.5-7B-Instruct", but not "llama.cpp".
_MODEL = (
    r"(?i)(?<![a-z0-9])(?:qwen|qwq|llama(?![.-]?(?:cpp|server|cli|bench|factory|_))|deepseek|kimi|(?:chat)?glm|mi[sx]tral|gemma"
    r"|gpt-oss|internlm|internvl|minimax|baichuan|phi)-?[a-z]?\d[\w.-]{0,60}(?<![.-])"
)
# "version: 5123 (1a2b3c4d)"
_LLAMA_CPP_BUILD = r"(?:version|build): b?(\d{3,5}) \(\w{7}"
# A date, with its label and its time if it has them: "Date: 2025-03-04", "2025年3月4日 05:06".
_DATE = r"(?:(?i:date|日期|时间)\W{1,4})?\b(20[2-9]\d)[-/年](\d\d?)[-/月](\d\d?)(日?[ T]\d\d:\d\d)?"
# Framework -> a pattern for the words by which reports name it.
_FRAMEWORK_WORDS = {name: name for name in FRAMEWORKS} | {
    "ms-swift": "swift",
    "llama.cpp": r"llama(?:\.cpp|-server|-cli)|ggml",
}


class ReportedToolkit(Value, frozen=True):
    """The reporter's ROCm, DTK or CUDA."""

    name: str | None = None
    version: str | None = None


class Facts(Value, frozen=True):
    """What a report says. A field is None or empty where the report does not say."""

    vendor: str | None
    gpu: str | None
    arch: str | None
    driver: str | None
    toolkit: ReportedToolkit
    image: str | None
    packages: dict[str, str]
    llama_cpp_build: str | None
    model: str | None
    command: str | None
    env: dict[str, str]
    date: str | None
    language: str
    failure: Failure | None


class FactSource(Value, frozen=True):
    """The line of the report that a fact came from, and an excerpt of it."""

    line: int
    text: str


class ParsedReport:
    """Everything that is read from one report. `facts` and `sources` summarise it for the user."""

    def __init__(self, report: Report) -> None:
        self.report = report
        self.text = ReportText(report.text)
        self.scan = scan(report.text)
        self.symptom = find_symptom(self.text, self.scan.failures)

        self.scripts = find_scripts(self.text)
        self.commands = find_commands(self.text, find_shell_variables(self.text))
        is_build_failure = bool(re.search(_BUILD_FAILURE, self.text.prose[:1500]))
        self.launch = choose_launch(self.commands, is_build_failure=is_build_failure)
        self.env = find_env(self.text, self.commands, self.launch)
        self.image = find_image(self.text, self.commands, self.launch)
        self.packages = find_packages(self.text, self.image)

        self.card, self.vendor = find_card_and_vendor(self.text)
        self.arch = find_arch(self.text)
        self.driver = None
        if self.vendor:
            self.driver = find_driver(self.text, self.vendor.value)
        self.toolkit = self._toolkit_name()
        self.toolkit_version = None
        if self.toolkit:
            self.toolkit_version = find_toolkit_version(self.text, self.toolkit, self.image, self.packages)

        self.model = best(self._model_mentions())
        builds = [Mention(found.match[1], found.line, LOGGED) for found in self.text.find(_LLAMA_CPP_BUILD)]
        self.llama_cpp_build = best(builds)
        self.latest_date = max(self._date_mentions(), key=lambda mention: mention.value, default=None)

    def _model_mentions(self) -> Iterator[Mention]:
        """Yields the models that are named. The launch's own weighs most, and a full name more than a family's."""
        for found in self.text.find(_MODEL):
            name = found.match[0]
            if ".py" in name or "model_executor" in found.before:  # a source file in a traceback
                continue
            weight = LOGGED
            if self.launch and found.row in self.launch.rows:
                weight += 2
            if name.count("-") > 1:
                weight += 1
            yield Mention(re.sub(r"-\d$|\.gguf$", "", name), found.line, weight)

    def _toolkit_name(self) -> str | None:
        """Returns the vendor's toolkit, unless the report is about llama.cpp's Vulkan backend, which needs none."""
        if not self.vendor:
            return None
        if self.text.first(r"(?i)vulkan") and not self.text.first(r"(?i)(?<![a-z])(?:rocm|hip|cuda|dtk)"):
            return None
        return TOOLKIT_OF_VENDOR[self.vendor.value]

    def _date_mentions(self) -> Iterator[Mention]:
        """Yields the dates of log records, and labelled dates. Other dates are those of builds."""
        for found in self.text.find(_DATE):
            year, month, day, time = found.match.groups()
            is_labelled = not found.match[0][0].isdigit()
            if not is_labelled and not (time and found.line.kind == "log"):
                continue
            try:
                valid_date = date(int(year), int(month), int(day))
            except ValueError:
                continue
            yield Mention(valid_date.isoformat(), found.line, LOGGED)

    @property
    def is_bug_report(self) -> bool:
        """Whether the text is a bug report at all.

        A logged failure is enough. Any text can say "fails", so that needs something technical beside it.
        """
        technical_facts = [
            fact for fact in (self.vendor, self.image, self.launch or self.scripts, self.packages) if fact
        ]
        if self.symptom is None:
            return len(technical_facts) >= 2
        return bool(self.symptom.log_error or technical_facts or self.frameworks or self.model)

    @cached_property
    def container(self) -> ReportedContainer | None:
        """The container that the launch ran in: its own, or else the first that is not presented as working."""
        candidates = [command for command in self.commands if not command.works]
        if self.launch:
            candidates.insert(0, self.launch)
        for command in candidates:
            if command.container and command.container.image:
                return command.container
        return None

    @cached_property
    def frameworks(self) -> list[str]:
        """The frameworks that the report is about. One that is only a row of its package list does not count."""
        list_rows = {mention.line.number for mention in self.packages.values() if mention.weight == MEASURED}
        lines = [line for line in self.text.lines if line.number not in list_rows]
        text = "\n".join(line.text for line in lines if "Module Not Found" not in line.text)
        text = text.lower().replace("_", "-")
        return [name for name, words in _FRAMEWORK_WORDS.items() if re.search(rf"(?<![a-z])(?:{words})(?![a-z])", text)]

    @cached_property
    def facts(self) -> Facts:
        """The value of each fact."""
        return Facts(
            vendor=_value_of(self.vendor),
            gpu=_value_of(self.card or self.arch),
            arch=_value_of(self.arch),
            driver=_value_of(self.driver),
            toolkit=ReportedToolkit(self.toolkit, _value_of(self.toolkit_version)),
            image=_value_of(self.image),
            packages={name: mention.value for name, mention in sorted(self.packages.items())},
            llama_cpp_build=_value_of(self.llama_cpp_build),
            model=_value_of(self.model),
            command=self.launch.text if self.launch else None,
            env={name: mention.value for name, mention in self.env.items()},
            date=self.report.filed or _value_of(self.latest_date),
            language=_language_of(self.text),
            failure=self.symptom.failure if self.symptom else None,
        )

    @cached_property
    def sources(self) -> dict[str, FactSource]:
        """Where each fact came from, by a name such as `gpu`, `env.NAME` or `packages.NAME`."""
        mentions = {
            "vendor": self.vendor,
            "gpu": self.card or self.arch,
            "arch": self.arch,
            "driver": self.driver,
            "toolkit": self.toolkit_version,
            "image": self.image,
            "llama_cpp_build": self.llama_cpp_build,
            "model": self.model,
        }
        if self.launch:
            mentions["command"] = Mention(self.launch.words[0], self.launch.line, MEASURED)
        if not self.report.filed:
            mentions["date"] = self.latest_date
        mentions |= {f"env.{name}": mention for name, mention in self.env.items()}
        mentions |= {f"packages.{name}": mention for name, mention in self.packages.items()}
        sources = {name: _source_of(mention) for name, mention in mentions.items() if mention}
        if self.symptom:
            headline = self.symptom.failure.message.partition("\n")[0]
            sources["failure"] = FactSource(self.symptom.line, headline[:120])
        return sources


def _value_of(mention: Mention | None) -> str | None:
    return mention.value if mention else None


def _source_of(mention: Mention) -> FactSource:
    start = max(0, mention.line.text.find(mention.value) - 40)
    excerpt = mention.line.raw[start : start + 120]
    return FactSource(mention.line.number, " ".join(excerpt.split()))


def _language_of(text: ReportText) -> str:
    """Returns "zh" or "en". Headings do not count, since templates have both languages; nor do quoted prompts."""
    prose = re.sub(r'(?m)^#{2,} .*|"[^"\n]*"', "", text.prose)
    english_words = len(re.findall(r"(?i)\b(?:the|is|with|when|it|and|I|this|but|of)\b", prose))
    chinese_characters = len(re.findall(r"[\u4e00-\u9fff]", prose))
    if chinese_characters > max(3, 2 * english_words):
        return "zh"
    return "en"
