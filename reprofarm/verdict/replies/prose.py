"""Separates a reply's running text from its code, tables and formulas, which obey other rules."""

import re

HAN = "\u3400-\u4dbf\u4e00-\u9fff"  # the Chinese characters, for use in a character class
MASK = "\0"  # replaces each character that is not prose, so that offsets stay the same

# Chinese and Japanese put no spaces between words, so each character counts as one.
_UNSPACED = HAN + "\u3040-\u30ff"
WORD = re.compile(rf"[{_UNSPACED}]|[^\W\d_{_UNSPACED}]+(?:['’][a-z]+)?|\d+")
WORD_OR_SYMBOL = re.compile(rf"{WORD.pattern}|\S")

# A fenced code block, such as "```python\n...\n```". Only a well-formed opening counts, since a broken model's fences
# can hold anything.
_FENCED = re.compile(r"^[ \t]*(```|~~~)`*[ \t]*[\w+#.-]{0,20}[ \t]*\n(?!\s*\1)(?s:.*?)(?:\1`*[ \t]*$|\Z)", re.M)
# Markup inside a sentence. The lines match, in order: `code`, $math$, \(math\), a comment or a link's target, a URL,
# an e-mail address, and an HTML tag.
_INLINE = re.compile(
    r"""
      `[^`\n]{1,200}`
    | \$\$[^$]{1,1000}\$\$ | \$[^$\n]{1,200}\$
    | \\\[(?s:.{1,500}?)\\\] | \\\(.{1,200}?\\\)
    | <!--(?s:.{0,1000}?)--> | (?<=\])\([^()\s]{1,300}\)
    | (?:https?|ftp|file)://[!-'*-;=?-~]+
    | (?<![\w.+-])[\w.+-]{1,64}@[\w.-]+
    | </?[A-Za-z][\w:-]{0,30}(?:\s[^<>\n]{0,200})?/?>
    """,
    re.X,
)
# A line of a table, of data or of unfenced code: "| a | b |", '"id": 1', "for x in y:", "x = f(y)".
_STRUCTURED_LINE = re.compile(
    r"""
      \|.*\|                                          # a table's row
    | \+[-=+]{3} | [│├└┌┃║╔╚╠]                       # a drawing
    | [\[{\s]*"[^"]*"\s*:\s*\S | [\])}]+[,;]?$        # JSON
    | (?:def|class|import|return|for|if|elif|while|from\s\S+\simport)\b.*[:)\]]$
    | (?:import|return|\#include|\$|>>>|//)\s
    | [\w.\[\]]+(?:,\s\w+)?\s?[-+*:]?=\s?\S | [\w.]+\(.*\)$ | .*(?:[{}]|[\w)\]"'];)$
    | [^\s,]+(?:,[^\s,][^,]{0,30}){2,}$               # CSV
    | .*\\[a-z]{2,}[{_^]                              # TeX
    """,
    re.X,
)
_LINE = re.compile(r"\S(?:.*\S)?")


def prose_of(text: str) -> str:
    """Returns the text at its own length, with `MASK` in place of all that is not prose."""
    text = _FENCED.sub(_masked, text.replace(MASK, "\ufffd"))
    text = _LINE.sub(_masked_if_structured, text)
    return _INLINE.sub(_masked, text)


def _masked_if_structured(line: re.Match[str]) -> str:
    if _STRUCTURED_LINE.match(line[0]):
        return _masked(line)
    return line[0]


def _masked(match: re.Match[str]) -> str:
    return MASK * len(match[0])
