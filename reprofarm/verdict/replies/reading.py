"""What a text holds: replies, and whatever stood in the place of one."""

from dataclasses import dataclass, field

from reprofarm.verdict.replies.reply import Reply

# What is left of a damaged reply is judged from this many characters on. Less could pass for an empty reply.
SHORTEST_FRAGMENT = 40


@dataclass
class Reading:
    replies: list[Reply] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # each is a clause, such as "line 2 is cut off"

    def add(self, other: "Reading") -> None:
        self.replies += other.replies
        self.problems += other.problems
