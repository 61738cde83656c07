"""Removes private data from a report: its secrets, and what names the reporter. Lines keep their numbers."""

import re

from reprofarm.redaction import REDACTED, redact

_URL_ACCOUNT = re.compile(r"://(?!git@)[^\s/:@]{1,300}@(?=[\w\[])")
_EMAIL = re.compile(
    r"(?<![A-Za-z0-9._%+-])(?!git@)[A-Za-z0-9._%+-]{1,64}+@(?:[A-Za-z0-9-]{1,63}\.){1,6}[A-Za-z]{2,12}\b", re.A
)
_PROMPT = re.compile(r"(?<![\w.-])(?!root@)[\w.-]{1,32}+@[\w.-]{1,64}+(?=:[~/]| [\w~.-]{1,60}(?:\]| %))", re.ASCII)
_HOME = re.compile(r"(/home\d{0,2}/(?:users?/(?=\w+/))?|/Users/|\\Users\\{1,2})(\w[\w.@-]{0,63}(?<!\.))")
# Folders that people make under /home, and accounts that name nobody.
_NOBODY = re.compile(
    r"(?i)(?:user|root|ubuntu|admin|models?|data|weights|workspace|app|test|lib|src|dev|llm|vllm|sglang|torch|python)$"
    r"|(?:qwen|llama|deepseek|glm|mistral|gemma).*\d"
)
_MOST_NAMES = 20


def without_private_data(text: str) -> str:
    return without_personal_data(redact(text))


def without_personal_data(text: str) -> str:
    """Removes e-mail addresses, and the names of accounts in URLs, shell prompts and home folders."""
    if "@" in text:
        text = _URL_ACCOUNT.sub("://", text)
        text = _EMAIL.sub(REDACTED, text)
        text = _PROMPT.sub("user@host", text)
    return _without_home_names(text)


def _without_home_names(text: str) -> str:
    """An account's name also turns up in other paths, such as /data/NAME and /tmp/torchinductor_NAME."""
    names: set[str] = set()

    def anonymous(home: re.Match[str]) -> str:
        if _NOBODY.match(home[2]):
            return home[0]
        names.add(home[2])
        return home[1] + "user"

    text = _HOME.sub(anonymous, text)
    if telling := sorted(name for name in names if len(name) > 2)[:_MOST_NAMES]:
        text = re.sub(rf"([/_=~]|-of-)(?:{'|'.join(map(re.escape, telling))})(?![\w.-])", r"\1user", text)
    return text
