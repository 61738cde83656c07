"""`ssh://[USER@]HOST[:PORT][/SOCKET]`. What it leaves out is ssh_config's to say."""

import re

from reprofarm.errors import BadInput
from reprofarm.value import Value

_FORM = re.compile(
    r"ssh://(?:(?P<user>\w[\w.@\\-]*)@)?(?:(?P<host>\w[\w.-]*)|\[(?P<ipv6>[0-9A-Fa-f:.]+)\])"
    r"(?::(?P<port>[0-9]{1,5}))?(?P<socket>/\S*)?"
)


class Address(Value, frozen=True):
    host: str
    user: str | None = None
    port: int | None = None
    socket: str | None = None  # the engine's, there

    def __str__(self) -> str:
        return f"{self.user}@{self.host}" if self.user else self.host

    @property
    def arguments(self) -> list[str]:
        user, port = ["-l", self.user] if self.user else [], ["-p", str(self.port)] if self.port else []
        return [*user, *port, "--", self.host]

    @property
    def command(self) -> str:
        """For the user to try by hand."""
        return f"ssh -p {self.port} {self}" if self.port else f"ssh {self}"


def parse_address(written: str) -> Address:
    """It may hold a password, so the error does not repeat it."""
    found = _FORM.fullmatch(written)
    if not found or not 0 < int(found["port"] or 22) < 65536:
        raise BadInput("expected ssh://[USER@]HOST[:PORT], with no password: signing in takes a key")
    port, socket = int(found["port"]) if found["port"] else None, (found["socket"] or "").rstrip("/")
    return Address(found["host"] or found["ipv6"], found["user"], port, socket or None)
