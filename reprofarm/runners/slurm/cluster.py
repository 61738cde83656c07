"""Runs Slurm's command-line tools, and reads the partitions and the nodes from their text.

The tools' JSON is not used, because it differs between releases and ignores filters.
"""

import math
import os
import re
import shlex
import subprocess

from reprofarm.errors import FarmFault
from reprofarm.value import Value
from reprofarm.verbose import get_logger

logger = get_logger(__name__)

_TOOL_SECONDS = 120
_SLURM_VARIABLE = re.compile(r"(SLURM|SRUN|SQUEUE|SCANCEL|SCONTROL)_.*")
# The others would make srun a step of the job that the farm itself runs in, or change what the tools print.
_KEPT_VARIABLE = re.compile(r"SLURM_(CONF|CONF_SERVER|JWT|ACCOUNT|QOS|RESERVATION|WCKEY|PARTITION)")
# A value runs up to the next key, since a reason holds spaces.
_KEY_AND_VALUE = re.compile(r"(?:^| )([A-Z]\w*)=(.*?)(?= +[A-Z][\w/:]*=| *$)")
_CARD_GRES = ("gpu", "dcu", "hcu")
_OUT_OF_SERVICE = re.compile(r"DOWN|DRAIN|DRAINED|DRAINING|FAIL|FAILING|FUTURE|INVALID_REG|NOT_RESPONDING|UNKNOWN")


class Gres(Value, frozen=True):
    """One kind of card on a node, as a generic resource of Slurm: `gpu:mi308x:2`."""

    name: str
    type: str | None
    count: int

    @property
    def kind(self) -> str:
        """The name and the type, as `--gres` takes them."""
        return f"{self.name}:{self.type}" if self.type else self.name


class SlurmNode(Value, frozen=True):
    """A node, as Slurm's controller knows it."""

    name: str
    cores: int = 0
    free_cores: int = 0
    features: tuple[str, ...] = ()
    gres: tuple[Gres, ...] = ()
    used: tuple[Gres, ...] = ()
    outage: str | None = None  # its state and the reason, if it takes no work
    started: str = ""  # changes whenever its cards or its driver may have

    def free(self, gres: Gres) -> int:
        """Returns how many of one GRES no job has."""
        return gres.count - sum(used.count for used in self.used if used.kind == gres.kind)


class Partition(Value, frozen=True):
    """One Slurm partition, or several taken together."""

    name: str
    nodes: tuple[str, ...]
    max_minutes: int | None


def run_tool(tool: str, *arguments: str) -> str:
    """Runs one of Slurm's tools, and returns its output. Raises FarmFault with the tool's own error text."""
    command = [tool, *arguments]
    try:
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            env=tool_environment(),
            timeout=_TOOL_SECONDS,
        )
    except OSError as error:
        logger.debug("%s could not be started: %s", shlex.join(command), error)
        raise cannot_start(tool, error) from error
    except subprocess.TimeoutExpired as error:
        logger.debug("%s timed out", shlex.join(command))
        raise FarmFault(f"Slurm's {tool} gave no answer in {_TOOL_SECONDS} s") from error
    logger.debug("%s -> exit code %d\n%s%.2000s", shlex.join(command), result.returncode, result.stderr, result.stdout)
    if result.returncode:
        raise FarmFault(f"Slurm's {tool} failed: {error_summary(result.stderr or result.stdout)}")
    return result.stdout


def tool_environment() -> dict[str, str]:
    """Returns this process's environment without the variables that would change what Slurm's tools do."""
    return {
        name: value
        for name, value in os.environ.items()
        if _KEPT_VARIABLE.fullmatch(name) or not _SLURM_VARIABLE.fullmatch(name)
    }


def cannot_start(tool: str, error: OSError) -> FarmFault:
    """Returns the error for a tool that is missing or cannot be executed."""
    return FarmFault(f"Slurm's {tool} cannot be run here ({error.strerror})", hint="use a machine that may submit jobs")


def error_summary(stderr: str) -> str:
    """Returns a tool's last three different lines, without its name and its reports on the queue."""
    lines = []
    for line in stderr.splitlines():
        message = re.sub(r"^(\w+: )?(error|fatal): |^srun: ", "", line.strip())
        if message and message not in lines and not re.search(r"queued and waiting|has been allocated", message):
            lines.append(message)
    return "; ".join(lines[-3:])[-500:]


def expand_list(text: str) -> list[str]:
    """Returns the names in a list such as `n[08-10,12],head`. gres.conf lists its files in the same way."""
    names = []
    for item in re.findall(r"(?:\[[^\]]*\]|[^,])+", text):
        names += _expand_item(item)
    return names


def _expand_item(item: str) -> list[str]:
    brackets = re.search(r"\[(\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*)\]", item)
    if not brackets:
        return [item]
    prefix = item[: brackets.start()]
    suffixes = _expand_item(item[brackets.end() :])
    names = []
    for span in brackets[1].split(","):
        first, _, last = span.partition("-")
        for number in range(int(first), int(last or first) + 1):
            names += [prefix + str(number).zfill(len(first)) + suffix for suffix in suffixes]
    return names


def find_partition(wanted: str | None) -> Partition:
    """Returns the partition that is named, or several (`a,b`) as one, or else the default one."""
    wanted = wanted or os.environ.get("SLURM_PARTITION")
    known = {record["PartitionName"]: record for record in _show("--all", "partitions") if "PartitionName" in record}
    defaults = [name for name, record in known.items() if record.get("Default") == "YES"]
    names = wanted.split(",") if wanted else defaults
    if not names or set(names) - set(known):
        missing = f"partition '{wanted}'" if wanted else "default partition"
        raise FarmFault(f"Slurm has no {missing}", hint=f"set `partition` in pool.yaml to one of: {', '.join(known)}")
    nodes = []
    limits = []
    for name in names:
        nodes += expand_list(_value(known[name], "Nodes"))
        limit = _minutes(known[name].get("MaxTime", ""))
        if limit:
            limits.append(limit)
    return Partition(",".join(names), tuple(dict.fromkeys(nodes)), min(limits, default=None))


def read_nodes(names: tuple[str, ...]) -> list[SlurmNode]:
    """Asks the controller for the present state of the nodes."""
    if not names:
        return []
    return [_node(record) for record in _show("nodes", ",".join(names)) if "NodeName" in record]


def parse_gres(text: str) -> tuple[Gres, ...]:
    """Returns the cards in a list such as `gpu:mi308x:2(S:0,1),nic:1`."""
    without_brackets = re.sub(r"\([^)]*\)", "", text.replace("(null)", ""))
    cards = []
    for entry in without_brackets.split(","):
        name, *rest = entry.split(":")
        if name.lower() not in _CARD_GRES:
            continue
        count = 1
        if rest and rest[-1].isdecimal():
            count = int(rest.pop())
        gres_type = rest[0] if rest else ""
        cards.append(Gres(name, gres_type or None, count))
    return tuple(cards)


def _show(*arguments: str) -> list[dict[str, str]]:
    """Returns the records that `scontrol show` prints. Of a key that is repeated, the first value counts."""
    records = []
    for line in run_tool("scontrol", "--details", "--oneliner", "show", *arguments).splitlines():
        pairs = _KEY_AND_VALUE.findall(line)
        if pairs:
            records.append(dict(reversed(pairs)))
    return records


def _node(record: dict[str, str]) -> SlurmNode:
    cores = int(record.get("CPUEfctv") or record.get("CPUTot") or 0)
    return SlurmNode(
        name=record["NodeName"],
        cores=cores,
        free_cores=cores - int(record.get("CPUAlloc") or 0),
        features=tuple(feature for feature in _value(record, "ActiveFeatures").split(",") if feature),
        gres=parse_gres(_value(record, "Gres")),
        used=parse_gres(_value(record, "GresUsed")),
        outage=_outage(record),
        started=f"{record.get('BootTime')} {record.get('SlurmdStartTime')}",
    )


def _outage(record: dict[str, str]) -> str | None:
    states = record.get("State", "").replace("*", "+NOT_RESPONDING").split("+")
    bad_states = [state for state in states if _OUT_OF_SERVICE.fullmatch(state)]
    if not bad_states:
        return None
    state = bad_states[0].lower().replace("_", " ")
    if state == "drain":
        state = "drained"
    reason = re.sub(r" *\[[^\]]*@[^\]]*\]$", "", _value(record, "Reason"))  # it ends with [user@time]
    return f"{state}: {reason}" if reason else state


def _value(record: dict[str, str], key: str) -> str:
    """Returns a record's value, or nothing where Slurm prints a placeholder."""
    value = record.get(key, "")
    if value in ("(null)", "N/A"):
        return ""
    return value


def _minutes(time_limit: str) -> int | None:
    match = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):(\d+)", time_limit)
    if not match:
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
    return (days * 24 + hours) * 60 + minutes + math.ceil(seconds / 60)
