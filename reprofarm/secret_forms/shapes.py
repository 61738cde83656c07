"""Secrets that need no name: known tokens, private keys, logins in URLs, and the arguments of login commands."""

import re
from collections.abc import Iterator

from reprofarm.secret_forms import Found
from reprofarm.secret_forms.words import is_long_phrase, is_real_value, looks_made_up, looks_random

# Each kind of token: its prefix, and a pattern for the rest.
_TOKENS = {
    "hf_": r"(?=[a-z]{0,40}[A-Z0-9]|[a-z]{20})[A-Za-z0-9]{12,}+(?![_(])",
    "api_org_": r"[A-Za-z0-9]{20,}",
    "sk-": r"(?=[\w-]{0,60}[A-Z0-9]|[a-z]{20})[\w-]{12,}",
    **dict.fromkeys(("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"), r"\w{12,}"),
    **dict.fromkeys(("glpat-", "nvapi-", "dckr_pat_", "pypi-AgE", "xoxb-", "xoxp-", "xoxa-", "xapp-"), r"[\w-]{12,}"),
    **dict.fromkeys(("gsk_", "xai-", "pplx-", "npm_", "r8_", "sk_live_", "sk_test_"), r"[A-Za-z0-9]{20,}"),
    **dict.fromkeys(("AKIA", "ASIA"), r"[A-Z0-9]{12,}"),
    **dict.fromkeys(("LTAI", "AKID"), r"[A-Za-z0-9]{12,}"),
    **dict.fromkeys(("AIza", "ya29."), r"[\w-]{20,}"),
    "gpustack_": r"[0-9a-f]{16}_[0-9a-f]{16,}",
    "ms-": r"[0-9a-f]{8}-[0-9a-f-]{20,}",
    "eyJ": r"[\w-]{8,2000}+\.[\w.-]{8,}",  # a JSON Web Token
}
_KEY_START = "PRIVATE KEY"
_KEY_TO_ITS_END = r"PRIVATE KEY(?: BLOCK)?-----((?:(?!-----)[\s\S]){20,12000}+)-----END"
_KEY_CUT_OFF = r"PRIVATE KEY(?: BLOCK)?-----((?:(?:\s|\\[nr])*+[A-Za-z0-9+/=]{16,}+)++)"
_KEY_LINE = r"(?<!\\)(?:[A-Za-z0-9+/=]{16,}+|[A-Za-z0-9+/=]++(?=(?:\s|\\[nr])*+$))"
# A password may hold a slash, but `host:8000/path@revision` holds no password.
_URL_LOGIN = (
    r"://(?:[^\s/:'\"]{0,200}+:(?!\d+[/?]|\d+['\",])([^\s'\"/]{1,300}|[^\s'\"@:]{1,100})|([\w.~%-]{1,300}+))@(?=[\w\[])"
)

_ARGUMENT = r"""(?:'([^'\n]{1,300})'|"([^"\n]{1,300})"|([^\s'"`\\;|]{1,300}))"""
_GAP = r"(?:[ \t]|\\\n){1,40}+"


def _after(program: str, flag: str) -> str:
    """A pattern for a flag of a program, anywhere on its command line."""
    return rf"\b{program}\b(?:(?!{program})(?:\\\n|[^\n|;&])){{0,600}}?(?<!\S){flag}"


# Each command: a word that the text must hold, and a pattern in which the last group that matches is the secret.
_COMMANDS = (
    ("curl", _after("curl", rf"(?:-[a-zA-Z]{{0,3}}[uU]|--(?:proxy-)?user)(?:=|{_GAP})?['\"]?[^\s:'\"]{{0,100}}:")
     + r"([^\s'\"`]{1,300})"),
    (" login", _after("(?:docker|podman|nerdctl|skopeo|oras|registry|oc) login", rf"-p(?:=|{_GAP})?") + _ARGUMENT),
    ("--password-stdin", rf"\b(?:echo|printf) (?:-n |['\"]%s['\"] )?{_ARGUMENT} ?\|[^\n|]{{0,300}}--password-stdin"),
    ("--password-stdin", rf"--password-stdin[^\n<]{{0,200}}<<< ?{_ARGUMENT}"),
    ("sshpass", rf"\bsshpass -p ?{_ARGUMENT}"),
    ("mysql", _after("mysql", "-p") + _ARGUMENT),
    ("redis-cli", _after("redis-cli", rf"-a{_GAP}") + _ARGUMENT),
    ("wandb login", r"wandb login (?:--relogin )?(\w{16,300})"),
    ("login(", r"""\blogin\(['"]([\w-]{16,300})['"]\)"""),
    ("swanlab login", _after("swanlab login", rf"-k{_GAP}") + _ARGUMENT),
    ("login(", r"""\blogin\(['"][^'"\n]{1,100}['"], ?['"]([^'"\n]{1,300})['"]\)"""),  # a user and a password
    ("hooks.slack.com/", r"hooks\.slack\.com/services/([\w/]{10,200})"),
    ("_proxy=", r"_proxy=['\"]?[\w.-]{1,100}:([^\s/@]{1,200})@"),
    ("uth", r"""(?:\bauth ?= ?|BasicAuth)\( ?['"][^'"\n]{0,100}['"], ?(?:'([^'\n]{1,300})'|"([^"\n]{1,300})")"""),
)  # fmt: skip


def find_shaped(text: str) -> Iterator[Found]:
    """Finds the secrets that show by their own shape, or by their place in a command."""
    yield from _tokens(text)
    yield from _command_arguments(text)
    if _KEY_START in text:
        yield from _private_keys(text)
    if "://" in text and "@" in text:
        yield from _url_logins(text)
    if "earer " in text:
        yield from _bearer_tokens(text)


def _tokens(text: str) -> Iterator[Found]:
    for prefix, rest in _TOKENS.items():
        if prefix in text:
            start = re.escape(prefix)
            # Not in the middle of a word, as in `disk-`. The `n` of an escaped newline is no word.
            for token in re.finditer(rf"{start}(?:(?<![A-Za-z0-9]{start})|(?<=\\n{start})){rest}", text, re.ASCII):
                yield Found(*token.span())


def _command_arguments(text: str) -> Iterator[Found]:
    for word, pattern in _COMMANDS:
        if word in text:
            for command in re.finditer(pattern, text):
                group = command.lastindex or 0
                if is_real_value(command[group]):
                    yield Found(*command.span(group))


def _private_keys(text: str) -> Iterator[Found]:
    """Line by line, so that a logger's prefixes and a program's quotes stay."""
    for pattern in (_KEY_TO_ITS_END, _KEY_CUT_OFF):
        for key in re.finditer(pattern, text):
            for line in re.compile(_KEY_LINE).finditer(text, *key.span(1)):
                yield Found(*line.span())


def _url_logins(text: str) -> Iterator[Found]:
    """The whole login goes, so that the address still works where none is needed."""
    for login in re.finditer(_URL_LOGIN, text):
        password, lone_name = login.groups()
        is_web_token = lone_name and looks_random(lone_name) and text.endswith(("http", "https"), 0, login.start())
        if is_web_token or (password and is_real_value(password)):
            yield Found(login.start() + len("://"), login.end(), replacement="")


def _bearer_tokens(text: str) -> Iterator[Found]:
    for bearer in re.finditer(r"earer(?<=[Bb]earer) +([\w.~+/=-]*[\w=])", text, re.ASCII):
        if looks_made_up(bearer[1]) or looks_random(bearer[1]) or is_long_phrase(bearer[1]):
            yield Found(*bearer.span(1))
