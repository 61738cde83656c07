"""Whether a Docker engine is there at all. One connection tells, without the docker package's slow import."""

import os
import socket
from urllib.parse import urlsplit

_DEFAULT = "unix:///var/run/docker.sock"
_PATIENCE_SECONDS = 3


def why_no_engine() -> str | None:
    """A clause on why the default engine is of no use. None also for an address that only its client can try."""
    named = os.environ.get("DOCKER_HOST")
    place = f"at {named}" if named else "on this machine"
    try:
        _connect(named or _DEFAULT)
    except PermissionError:
        return f"this user may not use the Docker engine {place}"
    except OSError:
        return f"no Docker engine answers {place}"
    except ValueError:
        return None
    return None


def _connect(address: str) -> None:
    if address.startswith("unix://"):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_PATIENCE_SECONDS)
            connection.connect("/" + address.removeprefix("unix://").lstrip("/"))
    elif (url := urlsplit(address)).scheme == "tcp" and url.hostname and url.port:
        socket.create_connection((url.hostname, url.port), _PATIENCE_SECONDS).close()
