"""Suggests likely causes of a reported bug, by applying the rules in `RULES`. A lead is not a proven cause."""

import re
from collections.abc import Callable
from typing import NamedTuple

from reprofarm.hardware.devices import Device, Machine
from reprofarm.hardware.drivers import driver_warnings
from reprofarm.intake.cards import arch_of, model_of
from reprofarm.intake.facts import ParsedReport
from reprofarm.intake.toolkits import TOOLKIT_TITLES, built_for
from reprofarm.value import Value

_MOST_NAMED_PACKAGES = 4
# A build's list of architectures: "PYTORCH_ROCM_ARCH=gfx90a;gfx942".
_BUILD_TARGETS = r"(?:GPU_TARGETS|PYTORCH_ROCM_ARCH|GPU_ARCHS)=['\"]?(gfx[\w;,-]{1,300})"


class Lead(Value, frozen=True):
    """A likely cause that a rule found in a report."""

    rule: str
    lead: str
    line: int | None
    source: str


class RuleMatch(NamedTuple):
    """What one condition of a rule matched, and on which line of the report."""

    found: str
    line: int | None


class Rule(NamedTuple):
    """A likely cause, and the conditions under which to suggest it. All that are given must hold."""

    name: str
    lead: str  # may quote `{found}`, which is what the first condition matched
    source: str  # where the rule's knowledge comes from
    vendors: tuple[str, ...] = ("amd", "hygon")
    text: str | None = None  # matches somewhere in the report
    package: str | None = None  # matches `name==version` of an installed package
    container_lacks: str | None = None  # matches nowhere in the options of the reporter's container
    check: Callable[[ParsedReport], RuleMatch | None] | None = None  # compares facts


def find_leads(parsed: ParsedReport) -> list[Lead]:
    """Returns a lead for each rule that holds for a report."""
    leads = []
    for rule in RULES:
        if parsed.facts.vendor not in rule.vendors:
            continue
        match = _match_rule(rule, parsed)
        if match:
            leads.append(Lead(rule.name, rule.lead.format(found=match.found), match.line, rule.source))
    return leads


def _match_rule(rule: Rule, parsed: ParsedReport) -> RuleMatch | None:
    matches = []
    if rule.text:
        matches.append(_match_text(rule.text, parsed))
    if rule.package:
        matches.append(_match_packages(rule.package, parsed))
    if rule.container_lacks:
        matches.append(_match_container_without(rule.container_lacks, parsed))
    if rule.check:
        matches.append(rule.check(parsed))
    if not all(matches):
        return None
    return matches[0]


def _match_text(pattern: str, parsed: ParsedReport) -> RuleMatch | None:
    """Searches the failure's own message first. It may lie in a part of a huge log that `ReportText` leaves out."""
    if parsed.symptom:
        in_failure = re.search(pattern, parsed.symptom.failure.message)
        if in_failure:
            return RuleMatch(in_failure[0], parsed.symptom.line)
    found = parsed.text.first(pattern)
    if not found:
        return None
    return RuleMatch(found.match[0], found.line.number)


def _match_packages(pattern: str, parsed: ParsedReport) -> RuleMatch | None:
    packages = parsed.packages
    names = [name for name, version in packages.items() if re.fullmatch(pattern, f"{name}=={version.value}")]
    if not names:
        return None
    listed = ", ".join(f"{name} {packages[name].value}" for name in names[:_MOST_NAMED_PACKAGES])
    if len(names) > _MOST_NAMED_PACKAGES:
        listed += f" and {len(names) - _MOST_NAMED_PACKAGES} more"
    return RuleMatch(listed, packages[names[0]].line.number)


def _match_container_without(pattern: str, parsed: ParsedReport) -> RuleMatch | None:
    container = parsed.container
    # With "...", the reporter has left some options out.
    if container is None or re.search(pattern, container.settings) or "..." in container.settings:
        return None
    lines = [command.line.number for command in parsed.commands if command.container is container]
    return RuleMatch("", lines[0])


def _wheel_for_another_toolkit(parsed: ParsedReport) -> RuleMatch | None:
    installed_name = parsed.facts.toolkit.name or ""
    installed_version = parsed.facts.toolkit.version or ""
    for package, version in parsed.packages.items():
        for toolkit in ("rocm", "dtk"):
            built = built_for(version.value, toolkit)
            if not built:
                continue
            is_another_series = installed_version and built.split(".")[:2] != installed_version.split(".")[:2]
            if toolkit != installed_name or is_another_series:
                installed = f"{TOOLKIT_TITLES.get(installed_name, 'another toolkit')} {installed_version}".strip()
                needed = f"{TOOLKIT_TITLES[toolkit]} {built}"
                found = f"{package} {version.value} was built for {needed}, and the machine has {installed}"
                return RuleMatch(found, version.line.number)
    return None


def _architecture_not_targeted(parsed: ParsedReport) -> RuleMatch | None:
    arch = parsed.facts.arch or arch_of(model_of(parsed.facts.gpu or ""))
    target_lists = list(parsed.text.find(_BUILD_TARGETS))
    if not arch or not target_lists:
        return None
    if any(arch in targets.match[1] or "generic" in targets.match[1] for targets in target_lists):
        return None
    first = target_lists[0]
    return RuleMatch(f"The build targets {first.match[1]}, and the card is {arch}", first.line.number)


def _unsuitable_driver(parsed: ParsedReport) -> RuleMatch | None:
    facts = parsed.facts
    if not (parsed.driver and facts.vendor and facts.toolkit.name and facts.toolkit.version):
        return None
    machine = Machine(drivers={facts.vendor: parsed.driver.value})
    card = Device(facts.vendor, None, None, None, "", None)
    warnings = driver_warnings(machine, None, [card], (facts.toolkit.name, facts.toolkit.version))
    if not warnings:
        return None
    return RuleMatch(warnings[0].replace("this machine", "the reporter"), parsed.driver.line.number)


# How engines say that they found no card, or only looked for an NVIDIA one.
_NO_DEVICE = (
    r"Device string must not be empty|Failed to infer device type|No platform detected|UnspecifiedPlatform"
    r"|Found no NVIDIA driver|libcud(?:a|art)\.so[.\d]*: cannot open|0 active driver\(s\) found"
)
_DOCKER_GUIDE = "ROCm/rocm-install-on-linux, docs/how-to/docker.rst"

RULES = (
    Rule(
        "public-cuda-wheel",
        'A public CUDA wheel may be hiding the vendor\'s build of vLLM or torch: the log says "{found}". '
        "`pip list` in the environment that fails would show it.",
        "vLLM 0.14.1's public wheel gives this on a machine with no NVIDIA driver: see scenario-002's reduction",
        text=_NO_DEVICE,
    ),
    Rule(
        "xinference-virtualenv",
        "Xinference ran the model in a virtualenv of its own, where it may have installed the public CUDA wheel of "
        "vLLM over the vendor's build. XINFERENCE_ENABLE_VIRTUAL_ENV=0 is worth a try.",
        "Xinference 2.0.0 does so unless the host's vLLM satisfies >=0.11.2,<0.15.0: see scenario-002",
        text=r"\.xinference/virtualenv/\S*/site-packages/vllm/",
    ),
    Rule(
        "cuda-build-installed",
        "{found} looks like a CUDA build, which may have replaced the vendor's.",
        "PyTorch marks its CUDA wheels +cuNNN, and its ROCm wheels +rocmN.N",
        package=r"(?:torch\w*|vllm|xformers|flash-attn)==.*\+cu\d+.*",
    ),
    Rule(
        "cuda-only-packages",
        "Packages made only for CUDA are installed: {found}. They may be harmless, but suggest that something was "
        "installed from the public index over the vendor's stack.",
        "MoonshotAI/Kimi-K2 issue 98 (cupy-cuda12x); sgl-project/sglang issue 4778 (a CUDA wheel that wants libcuda)",
        package=r"(?:cupy-cuda\w+|nvidia-[\w-]+-cu\d+|cuda-(?:python|bindings)|flashinfer[\w-]*|tensorrt[\w-]*)==.*",
    ),
    Rule(
        "wheel-for-another-toolkit",
        "{found}. A wheel built for another release may not load, or may misbehave.",
        "The wheel's own version names the release that it was built for",
        check=_wheel_for_another_toolkit,
    ),
    Rule(
        "built-for-another-architecture",
        '"{found}" suggests that a wheel or a binary was built without code for this card\'s architecture.',
        "sgl-project/sglang issue 5775 (an image for MI300 on an MI100)",
        ("amd", "hygon", "nvidia"),
        text=r"invalid device function|hipErrorNoBinaryForGpu|no kernel image is available"
        r"|device kernel image is invalid|Cannot read \S*TensileLibrary",
    ),
    Rule(
        "architecture-not-targeted",
        "{found}, so its kernels may be missing.",
        "The build's own list of targets",
        check=_architecture_not_targeted,
    ),
    Rule(
        "driver-does-not-suit-toolkit",
        "{found} The mismatch may be the cause, though the vendor's own tables disagree on the limits.",
        "A community copy of Hygon's table of DTK and driver versions; HYGON-AI/hcu-dcgm, pkg/dcgm/compatibility.go",
        check=_unsuitable_driver,
    ),
    Rule(
        "container-without-kfd",
        "The container seems to have been started without /dev/kfd, and so may see no card.",
        _DOCKER_GUIDE,
        container_lacks=r"/dev/kfd|/dev/dxg|privileged|runtime\W+(?:amd|dcu)|(?:amd|hygon)\.com/|/dev:|--gpus",
    ),
    Rule(
        "container-without-render-group",
        "The container runs as a user of its own and is given no group, so it may not be allowed to open /dev/kfd. "
        "The host's render group, by its number, is worth adding.",
        "ROCm/ROCm-docker issue 90",
        container_lacks=r"group[-_]add|supplementalGroups|\A(?![\s\S]*(?:-u|--user|user:) (?!0\b|root))",
    ),
    Rule(
        "kfd-not-accessible",
        '"{found}" suggests that /dev/kfd is not mapped, or that the user is not in the render group.',
        f"{_DOCKER_GUIDE}; ROCm/ROCm-docker issue 90",
        text=r"Unable to open /dev/kfd[^\n.]{0,60}|/dev/kfd\W{1,3}Permission denied"
        r"|not (?:a )?member of \"?(?:render|video)|no ROCm-capable device is detected"
        r"|No HIP GPUs are available|hipErrorNoDevice",
    ),
    Rule(
        "container-without-hyhal",
        "The container seems to lack the host's /opt/hyhal, which DTK may need to reach the driver.",
        "opendatalab/MinerU, docs/zh/usage/acceleration_cards/Hygon.md",
        ("hygon",),
        container_lacks=r"hyhal|hygon\.com/",
    ),
    Rule(
        "dtk-not-on-library-path",
        '"{found}" suggests that /opt/dtk/env.sh was not sourced, or that the wheel was built for another DTK.',
        "Community reports that a non-interactive shell must source /opt/dtk/env.sh",
        ("hygon",),
        text=r"lib(?:galaxyhip|MIOpen|hip\w+|roc\w+|rccl)\.so[.\d]*: cannot open",
    ),
)
