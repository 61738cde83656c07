"""From what ssh said to what the user can do about it."""

import re

from reprofarm.remote.address import Address

_CAUSES = {
    r"HOST IDENTIFICATION HAS CHANGED": "the host key of {host} is not the one in known_hosts: "
    "find out why, then run `{ssh}` and do as it says",
    r"Host key verification failed": "the host key of {host} is not known: run `{ssh}` once, and check its fingerprint",
    r"Permission denied \(|Too many authentication failures": "{host} accepts none of this user's keys: "
    "`{ssh}` must work without a prompt, so install a key with ssh-copy-id, or unlock one with ssh-add",
    r"Could not resolve hostname": "the name {name} is not known: check `host` in pool.yaml, and ssh_config",
    r"Connection refused": "no SSH server listens at {host}: check the port, and that sshd runs",
    r"timed out|No route to host|Network is unreachable": "{host} does not answer: check that it is up, and in reach",
    r"python3.*(not found|No such file)|(not found|Unknown command).*python3|SyntaxError|too old": "{host} has no "
    "`python3` of version 3.8 or later on its PATH: install one",
    r"open failed|prohibited": "{host} forwards no sockets: its sshd needs AllowTcpForwarding and "
    "AllowStreamLocalForwarding to be `yes` or `local`, and the key must not be restricted",
    r"": "`{ssh}` failed",
}


def explain_refusal(address: Address, said: str) -> str:
    cause = next(cause for sign, cause in _CAUSES.items() if re.search(sign, said))
    return cause.format(host=address, name=address.host, ssh=address.command) + last_words(said)


def explain_no_engine(address: Address, socket: str, problem: str) -> str:
    if "Permission denied" in problem:
        return f"{address} may not use the Docker engine there: add the user to that machine's `docker` group"
    return f"no Docker engine answers on {address.host} at {socket} ({problem}): install or start it there"


def last_words(said: str) -> str:
    lines = said.strip().splitlines()
    return f" ({lines[-1].strip()[:300]})" if lines else ""
