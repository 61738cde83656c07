"""One reply of a model."""

from reprofarm.value import Value


class Reply(Value, frozen=True):
    text: str  # the answer; without one, the unfinished reasoning or the tool arguments
    prompt: str | None = None
    finish_reason: str | None = None
    tokens: tuple[str, ...] = ()
    top_logprobs: tuple[dict[str, float], ...] = ()  # one per token, where served
    choice: int = 0  # its index among the choices of one answer
    reasoning: str = ""
    tool_arguments: tuple[str, ...] = ()  # one per tool call
