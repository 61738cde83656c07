"""Names, paths and addresses in scenario and pool files. Each parser raises BadInput with the mend."""

import posixpath
import re
import warnings
from collections.abc import Callable
from urllib.parse import urlsplit

from reprofarm.errors import BadInput
from reprofarm.scenario.messages import quoted, suggestion

MAX_REGEX_LENGTH = 2000

# Linux's, in the order of their numbers: the run is on Linux whatever this machine is.
_SIGNALS = (
    "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT "
    "CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS"
)
_SIGNAL_NAMES = {str(number): f"SIG{name}" for number, name in enumerate(_SIGNALS.split(), 1)}
_REPOSITORY = r"\w[\w.-]*(?:/\w[\w.-]*){0,2}(?:@\w[\w./-]*)?"
_APT_PACKAGE = r"[a-z0-9][a-z0-9+.-]+(?::[a-z0-9]+)?(?:=[0-9][A-Za-z0-9.+:~*-]*)?"
_ASSET_FORMS = {"hf": _REPOSITORY, "modelscope": _REPOSITORY, "pool": r"\w[\w.+/-]*"}


def _matching(pattern: str, what: str, mend: str) -> Callable[[str], str]:
    def parse(written: str) -> str:
        if not re.fullmatch(pattern, written):
            raise BadInput(f"{quoted(written)} is not {what}; {mend}")
        return written

    return parse


parse_name = _matching(
    r"\w(?:[\w.+-]{0,62}[\w+-])?",
    "a usable name",
    "use up to 64 letters, digits, '.', '+', '_' and '-', starting with a letter or digit, and write 'name: value'",
)
parse_env_name = _matching(
    r"[A-Za-z_][A-Za-z0-9_]*", "a variable's name", "use letters, digits and '_', and in a file write 'NAME: value'"
)
parse_apt_name = _matching(
    rf"{_APT_PACKAGE}(?: ?\| ?{_APT_PACKAGE})*",
    "a Debian package",
    "give one lower-case name to an item, such as libnuma1 or libnuma1=2.0.16-1",
)
parse_image = _matching(
    r"(?!.*(?:\.\.|://))\w[\w.:/+-]{0,400}(?:@sha[0-9]+:[0-9a-f]+)?",
    "an image",
    "name a folder of images/ or a reference such as rocm/vllm:latest, without spaces or 'https://'",
)
parse_exception_name = _matching(
    r"[\w.<>]+(?:::[\w.<>]+)*", "a class name", "give only the class, such as RuntimeError, and its text as 'message'"
)
parse_tag = _matching(r"[^,，、\n]+", "one tag", "write a list with ordinary commas: [vllm, lora]")


def apt_alternatives(need: str) -> list[str]:
    """`tcc | gcc`, as Debian writes it: an image gets the first, and a machine may have any."""
    return [package.strip() for package in need.split("|")]


def parse_signal(written: str) -> str:
    """`SIGSEGV`, from that, `segv` or `11`."""
    name = _SIGNAL_NAMES.get(written, "SIG" + written.upper().removeprefix("SIG"))
    if name not in _SIGNAL_NAMES.values():
        raise BadInput(f"unknown signal {quoted(written)}; {suggestion(name, _SIGNAL_NAMES.values())}")
    return name


def compile_regex(pattern: str) -> re.Pattern[str]:
    if len(pattern) > MAX_REGEX_LENGTH:
        raise BadInput(f"the regex is over the limit of {MAX_REGEX_LENGTH} characters; shorten it")
    try:
        with warnings.catch_warnings(action="ignore"):
            return re.compile(pattern)
    except (re.error, ValueError, OverflowError, RecursionError) as error:
        raise BadInput(f"bad regex: {error}; put a backslash before a literal ( ) [ ] * + or ?") from None


def parse_asset_address(written: str) -> str:
    scheme, _, name = written.partition(":")
    scheme, name = scheme.lower(), name.strip()
    if scheme not in _ASSET_FORMS or not re.fullmatch(_ASSET_FORMS[scheme], name) or ".." in name:
        forms = "hf:OWNER/NAME, modelscope:OWNER/NAME, or pool:NAME for a folder that pool.yaml names"
        raise BadInput(f"{quoted(written)} is not an asset's address; write {forms}")
    return f"{scheme}:{name}"


def parse_mount_point(written: str) -> str:
    path = posixpath.normpath("/" + written.lstrip("/"))
    if not written.startswith("/") or path == "/" or ".." in written.split("/") or re.search(r"[:：,\n]", path):
        raise BadInput(f"{quoted(written)} is not a mount point; write an absolute path below '/', such as /models")
    return path


def parse_http_url(written: str) -> str:
    try:
        url = urlsplit(written)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0 and not re.search(r"\s", written):
            return written
    except ValueError:
        pass
    raise BadInput("expected an http(s) URL with a valid host and port, such as http://127.0.0.1:8000/health")


def parse_http_target(written: str) -> str:
    """A path at the server's origin, or a whole URL."""
    if "://" in written and not written.startswith("/"):
        return parse_http_url(written)
    if not re.fullmatch(r"/(?!/)\S*", written):
        raise BadInput(f"{quoted(written)} is not a path; start it with one '/' and use no spaces, as in /v1/models")
    return written
