"""Secrets that follow a telling name: in flags, variables, headers, YAML, JSON, Python and sentences."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from reprofarm.secret_forms import Found
from reprofarm.secret_forms.words import (
    NAME_END,
    fits_name,
    is_real_value,
    kind_of_name,
    looks_made_up,
    looks_random,
    may_hold_a_name,
)

_LONGEST_NAME = 64
_MOST_VALUES = 50
_READ_AHEAD = 200  # characters of a bare value that decide whether it is a secret

_NAME_CHARACTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
_FIRST_OF_TWO_WORDS = r"(?i)(?:\b(?:api|access|secret|auth|license|hf|face|admin|app) |访问)$"
_AFTER_NAME = r"""(?:\\{0,3}['"`”’]\]?|\*\*|[】）])?"""
_SPACE = r"[ \t\u3000\xa0]"
_NEXT_LINE = r"[ \t]{0,80}+(?:#[^\n]{0,200}+)?\r?\n[ \t]{0,80}+"
_CONTINUED_LINE = rf"(?:{_SPACE}{{0,80}}+(?:\\{{1,2}}|(?<= )[`^])(?:\s{{1,200}}+(?:> )?)){{1,5}}"
_NEXT_ARGUMENT = (
    rf"(?:{_CONTINUED_LINE}|{_NEXT_LINE}-[ \t]+|,\s{{0,80}}+(?=\\*['\"]|[^\s,]{{1,200}}[,\]])|{_SPACE}{{1,8}}+)"
)
_WRAPPED = r"[ \t]{0,200}+\r?\n[ \t]{0,200}+(?=[\w-]{6,200}+ +--)"  # a terminal broke the command's line
_VALUE_BEFORE_NAME = r"- value: (?=[^\n]*\n +name: \w+$)"

# What may stand between a name and its value. The first that fits is taken.
_LINKS = {
    "pair": rf"(?:,?{_NEXT_LINE}|, ?)\\?['\"]?value\\?['\"]?: {{0,3}}",  # Kubernetes' `name:` and `value:`
    "annotated": r": ?[A-Za-z][\w\[\]| .]{0,40}? = ",
    "default": r":-|,(?: ?type=str,)? ?default=",
    "list": rf":{_NEXT_LINE}-[ \t]+",
    "block": rf": [|>][+-]?{_NEXT_LINE}",
    "below": rf"[:：]?{_NEXT_LINE}(?=\S{{1,2000}}[ \t]*(?:\r?\n|$))",
    "echoed": r"""=['"]?\$\(echo (?:-n )?""",
    "compared": r" ?[=!]= ?(?=['\"])",
    "assigned": rf"{_SPACE}{{0,40}}+(?::=|=>|[=＝:：]|%3D)(?:\*\*(?= ))?(?:{_CONTINUED_LINE}|{_SPACE}{{0,40}}+)",
    "element": r">(?=[^<>\s]{1,300}</)",
    "argument": r", ?(?=b?['\"])",
    "said": (
        r" {1,40}\| {1,3}| (?:is set to|is|was|to|provided):? | ?（| ?(?:设置|设|改)?[是为成][:：]? ?"
        rf"|{_SPACE}{{1,40}}+|(?<=[^\0-~])"
    ),
}
_LINK = _AFTER_NAME + "(?:" + "|".join(f"(?P<{name}>{pattern})" for name, pattern in _LINKS.items()) + ")"
_LIST_START = r"(?:[\[(]\s{0,80}+(?=\\*['\"])|\[(?=[^\[\]\s]{1,200}(?:, |\])))"
_NEXT_IN_LIST = r",\s{0,80}+"
_AUTH_SCHEME = r"(?i)(?:bearer|basic|token|(?:api-?)?key|negotiate)(?: +|$)"

_QUOTED = (
    r"""(?:SecretStr\(|[bfru]|['"]Bearer ['"] ?\+ ?(?=['"]))?(?:"""
    r"""(?P<mark>\\{1,3}['"]|['"`])(?P<text>(?:(?!(?P=mark))(?:\\.|[^\n\\])){0,4000}+)(?P=mark)"""
    r"|[“‘「](?P<wide>[^”’」\n]{0,300}+)[”’」])"
)
# Printable ASCII, up to a quote, a redirection or the next setting.
_BARE = r"""['"“<]?(?P<text>(?:[!#-%(-+\--:=?-\[\]-_a-{}~]|[,&](?![\w.-]{0,40}[=:]|[\s&'"\\]|$))++)"""
# In `input("Password: ")` the quote ends a string, and what follows it is code.
_AFTER_A_STRING = r"""['"`](?:[\s,)\]};]|\+ ?\w+ ?[+),]|\.format|$)"""
_SENTENCE_WORDS = frozenset(
    "a an and are arg args argument as but can command-line does flag flags for from has if in is it "  # noqa: SIM905
    "not of option or param parameter required requires set should that the then to value was when which "
    "will with".split()
)
_DEFINITION = (
    r"(?m)^[ \t]*+(\w++)(?:: [\w\[\]| ]{1,40}?)? ?= ?"  # an assignment
    r"|^[ \t]*+(?:async )?(?:def \w++\(|for |import |from \S+ import )([^\n]{0,200})"
    r"| as (\w+):"
)


class _Value(NamedTuple):
    text: str
    start: int
    quote: str  # empty for a bare value
    after: int  # past its closing quote

    @property
    def place(self) -> Found:
        return Found(self.start, self.start + len(self.text))


def find_labelled(text: str) -> Iterator[Found]:
    """Finds the values of the settings that are named like secrets."""
    reader = _Reader(text)
    # Only this letter changes its length in lower case, which would shift every place after it.
    lower = text.replace("İ", "i").lower()
    if not may_hold_a_name(lower):
        return
    done = 0
    for ending in re.finditer(NAME_END, lower):
        if ending.start() >= done:
            for found in reader.secrets_after(*ending.span()):
                done = found.end
                yield found


class _Reader:
    def __init__(self, text: str) -> None:
        self._text = text

    def secrets_after(self, word_start: int, end: int) -> Iterator[Found]:
        """Reads the whole name that ends in this word, and then its values."""
        before = self._text[max(0, word_start - _LONGEST_NAME) : word_start]
        word = self._text[word_start:end]
        lead = before.rstrip(_NAME_CHARACTERS) if word.isascii() else before
        name = before[len(lead) :] + word
        if lead.endswith("\\") and name.startswith("n"):  # an escaped newline
            name = name[1:]
        if lead.endswith(("–", "—")):  # an editor's dash
            name = "--" + name.lstrip("-")
        elif name == word and (first := re.search(_FIRST_OF_TWO_WORDS, lead[-10:])):
            name = first[0] + name
        if kind_of_name(name) == "ordinary":
            return
        if name.startswith("-") and (gap := self._match(rf"{_AFTER_NAME}(?:[=＝]|{_WRAPPED}|{_NEXT_ARGUMENT})", end)):
            yield from self._flag_values(name, lead, gap)
        elif lead.endswith("name: ") and (
            earlier := re.search(_VALUE_BEFORE_NAME, self._text[max(0, end - 400) : end])
        ):
            value = self._value_at(max(0, end - 400) + earlier.end())
            if value and self._is_secret(name, value):
                yield value.place
        elif link := self._match(_LINK, end):
            yield from self._setting_values(name, lead, link)

    def _flag_values(self, flag: str, lead: str, gap: re.Match[str]) -> Iterator[Found]:
        value = self._value_at(gap.end())
        if value is None or value.text in _SENTENCE_WORDS:
            return
        if value.text.startswith("-") and not gap[0].endswith("="):  # the next flag
            return
        if gap[0] == "` " and value.text.isalpha():  # the flag was quoted in a sentence
            return
        is_usage_text = value.text == flag.lstrip("-").replace("-", "_").upper()
        if not is_usage_text and self._is_secret(flag, value):
            yield self._whole(value)
        if not re.search(r"api[-_]keys?$", flag):
            return
        # vLLM takes several keys. A model's name, a path or the rest of a sentence may follow as well.
        for later in self._values_after(value, _NEXT_ARGUMENT):
            if not self._is_further_key(later, may_be_the_model=lead.endswith("serve ")):
                return
            if self._is_secret(flag, later):
                yield self._whole(later)

    def _is_further_key(self, value: _Value, *, may_be_the_model: bool) -> bool:
        if not re.fullmatch(r"[\w$][\w!@#$%^&*+=-]*", value.text) or value.text in _SENTENCE_WORDS:
            return False
        if may_be_the_model:
            return looks_random(value.text)
        if re.fullmatch(r"[A-Z]?[a-z]{1,11}", value.text):  # a word counts only if the command goes on after it
            return bool(self._match(rf"{_NEXT_ARGUMENT}['\"]?--", value.after))
        return True

    def _setting_values(self, name: str, lead: str, link: re.Match[str]) -> Iterator[Found]:
        opening = self._match(_LIST_START, link.end())
        value = self._value_at(opening.end() if opening else link.end(), in_query=lead.endswith(("?", "&")))
        if value is None:
            return
        if name.lower().endswith("authorization"):
            value = self._without_scheme(value)
        if name.lower().endswith("cookie") and "=" in value.text and not value.quote:
            cookies = self._match(r"""[^\s'"`\\;]+(?:; ?[^\s'"`\\;]+)*""", value.start)
            yield Found(*cookies.span()) if cookies else value.place
            return
        values = [value]
        if opening:
            values += self._values_after(value, _NEXT_IN_LIST)
        elif link.lastgroup == "list":
            values += self._values_after(value, rf"{_NEXT_LINE}-[ \t]+")
        for each in values:
            if self._is_secret(name, each) and self._is_given(name, lead, link, each):
                yield self._whole(each, in_query=lead.endswith(("?", "&")))

    def _is_secret(self, name: str, value: _Value) -> bool:
        # A shell expands nothing in single quotes. YAML has them around real references, which are in capitals.
        if value.quote == "'" and re.fullmatch(r"\$[a-z]\w*", value.text):
            return fits_name(name, value.text[1:])
        return fits_name(name, value.text)

    def _is_given(self, name: str, lead: str, link: re.Match[str], value: _Value) -> bool:
        """False where what follows the name is a word of a sentence, or a program's expression."""
        if link.lastgroup == "said" and re.search(r"(?:\b(?:ENV|setenv|setx)|\blogin \S+)\s+$", lead):
            return value.text not in _SENTENCE_WORDS and not self._match(r" [a-z]", value.after)
        if link.lastgroup == "argument" and lead.endswith(("('", '("', "(b'")):
            is_another_name = value.text.isupper() or kind_of_name(value.text) != "ordinary"
            return not is_another_name or looks_made_up(value.text)
        if link.lastgroup == "said" and "|" in link[0] and not lead.rstrip(" `*").endswith("|"):
            return False  # a pipe, not a table
        if link.lastgroup == "said" and value.quote and name.lower() == "password":
            return kind_of_name(value.text) == "ordinary"
        if lead.endswith("${") and link[0] == ":":
            return False  # a part of a shell variable
        if link.lastgroup in ("said", "below", "argument"):
            is_code = not value.quote and re.search(r"[(\[]|=[^=]|^\w+\.\w+\.|^[a-z/-]+:\w", value.text)
            return not is_code and (looks_made_up(value.text) or looks_random(value.text))
        if value.quote or lead.endswith(("?", "&")):
            return True
        return not (self._is_expression(name, link[0], value) or self._is_sentence(name, link[0], value))

    def _is_expression(self, name: str, link: str, value: _Value) -> bool:
        if re.match(r"(?:os|args|self|cls|config|cfg|settings|envs|request|process)\.|[{(\[]", value.text):
            return True
        if re.match(r"[A-Za-z_]+(?:\.\w+)*[(\[]|[a-z_]+\.[A-Z_]+$", value.text):
            return True
        is_shell_variable = name.isupper() and link in ("=", ":-")
        is_yaml = link.rstrip().endswith(":") and not link.startswith(("'", '"'))
        identifier = re.fullmatch(r"([A-Za-z_]\w*)(\.[a-z_.]+)?(?:,\w+)*", value.text)
        if is_shell_variable or not identifier or looks_random(value.text):
            return False
        if identifier[1] in self._defined_names:
            return True
        if is_yaml or " " in name:
            return False
        is_argument = self._match(r"[)}]|,(?:\s|$)|,\w+=[^\n]{0,200}\)", value.after) and not looks_made_up(value.text)
        return bool(is_argument or identifier[2] or kind_of_name(identifier[1]) != "ordinary")

    def _is_sentence(self, name: str, link: str, value: _Value) -> bool:
        """As in `Invalid password: please try again`."""
        word = r"[A-Z]?[a-z]+" if kind_of_name(name) == "secret" else r"[A-Za-z-]+"
        if not re.fullmatch(word, value.text) or "=" in link:
            return False
        return value.text.lower() in _SENTENCE_WORDS or bool(self._match(r",? [A-Za-z]", value.after))

    @cached_property
    def _defined_names(self) -> frozenset[str]:
        """The variables that the text's own code defines."""
        definitions = ("".join(groups) for groups in re.findall(_DEFINITION, self._text))
        return frozenset(re.findall(r"\w+", " ".join(definitions)))

    def _without_scheme(self, value: _Value) -> _Value:
        """Steps over the `Bearer` or `Basic` of an Authorization header."""
        if value.quote:
            scheme = re.match(_AUTH_SCHEME, value.text)
            skipped = scheme.end() if scheme else 0
            return value._replace(text=value.text[skipped:], start=value.start + skipped)
        if not re.fullmatch(_AUTH_SCHEME, value.text):
            return value
        scheme = self._match(_AUTH_SCHEME, value.start)
        credential = self._value_at(scheme.end()) if scheme else None
        return credential or value._replace(text="")

    def _values_after(self, value: _Value, separator: str) -> Iterator[_Value]:
        for _ in range(_MOST_VALUES):
            gap = self._match(separator, value.after)
            following = self._value_at(gap.end()) if gap else None
            if following is None or self._match(r":\s", following.after):
                return
            value = following
            yield value

    def _value_at(self, position: int, *, in_query: bool = False, longest: int = _READ_AHEAD) -> _Value | None:
        if self._match(_AFTER_A_STRING, position):
            return None
        if quoted := self._match(_QUOTED, position):
            group = "text" if quoted["mark"] else "wide"
            return _Value(quoted[group], quoted.start(group), quoted["mark"] or '"', quoted.end())
        bare = re.compile(_BARE).match(self._text, position, position + longest)
        if bare is None or (bare[0].startswith("<") and not looks_random(bare["text"])):
            return None
        text = re.split("[&#]", bare["text"])[0] if in_query else bare["text"]
        if is_real_value(text):
            text = text.rstrip(".:)]}").removesuffix("**")
        return _Value(text, bare.start("text"), "", bare.start("text") + len(text))

    def _whole(self, value: _Value, *, in_query: bool = False) -> Found:
        """The place of a value, with the part that was too long to read ahead."""
        if value.quote or len(value.text) < _READ_AHEAD / 2:
            return value.place
        return (self._value_at(value.start, in_query=in_query, longest=len(self._text)) or value).place

    def _match(self, pattern: str, position: int) -> re.Match[str] | None:
        return re.compile(pattern).match(self._text, position)
