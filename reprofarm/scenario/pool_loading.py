"""Loads pool.yaml into a checked Pool. Addresses may hold passwords, so no error repeats one."""

import os
import re
from functools import partial
from pathlib import Path
from typing import get_args

from reprofarm.errors import BadInput
from reprofarm.scenario.change_loading import build_change, change_keys
from reprofarm.scenario.document import Node
from reprofarm.scenario.messages import quoted, suggestion
from reprofarm.scenario.pool import ENGINE_OF, ENGINES, FORMAT, Grant, Pool, RunnerConfig, Stack
from reprofarm.scenario.readers import (
    Keys,
    choice,
    integer,
    list_of,
    load_document,
    mapping_of,
    read_fields,
    read_versioned_fields,
    scalar,
)
from reprofarm.scenario.values import parse_asset_address, parse_http_url, parse_image, parse_name, parse_tag

_RUNNER_KEYS: Keys = {
    "engine": choice(*ENGINES),
    "host": scalar(str),
    "slots": integer(1, 4096),
    "grants": list_of(choice(*get_args(Grant))),
    "partition": scalar(str),
    "namespace": scalar(str),
}


def load_pool(path: Path) -> Pool:
    """Raises BadInput, with the file, the line and the mend, for whatever is wrong in it."""
    root = load_document(path, "pool file")
    fields = read_versioned_fields(root, FORMAT, _pool_keys(Path(os.path.abspath(path)).parent))
    pool = Pool(**{key: value for key, value in fields.items() if value})
    _check_builder(pool, root.at("builder"))
    return pool


def _pool_keys(folder: Path) -> Keys:
    return {
        "runners": partial(_runners, folder),
        "builder": scalar(str),
        "registry": scalar(_registry),
        "wheels": list_of(scalar(partial(_wheel_source, folder))),
        "images": mapping_of(scalar(parse_image), key=parse_image),
        "stacks": mapping_of(partial(_stack, folder), key=parse_name),
    }


def _runners(folder: Path, node: Node) -> tuple[RunnerConfig, ...]:
    entries = {} if node.content == [] else mapping_of(lambda entry: entry, key=parse_name)(node)
    return tuple(
        RunnerConfig(name) if entry.is_null else _runner(name, entry, folder) for name, entry in entries.items()
    )


def _runner(name: str, node: Node, folder: Path) -> RunnerConfig:
    path = scalar(partial(_local_path, folder) if _is_local(node) else _remote_path)
    keys = {**_RUNNER_KEYS, "assets": mapping_of(path, key=_asset_key), "stand_in_root": path}
    stated = node.entries().get("engine")
    engine = "docker" if stated is None or stated.is_null else keys["engine"](stated)
    own_keys = ENGINES[engine].keys(folder)
    owners = {key: owner for owner, module in ENGINES.items() for key in module.keys(folder) if key not in own_keys}
    for key, owner in (owners | ENGINE_OF).items():
        if key in node.entries() and engine != owner:
            raise node.at(key).error(f"is for {owner} runners only; add 'engine: {owner}' or remove it")
    fields = read_fields(node, {**keys, **own_keys})
    own = {key: fields.pop(key) for key in own_keys if key in fields}
    runner = RunnerConfig(name, **fields, settings=ENGINES[engine].Settings(**own) if own else None)
    if runner.engine == "docker" and runner.host and not re.fullmatch(r"(ssh|tcp|unix|https?)://\S+", runner.host):
        raise node.at("host").error("expected a Docker address: ssh://USER@HOST, tcp://HOST:PORT or unix:///PATH")
    return runner


def _is_local(runner: Node) -> bool:
    host = runner.entries().get("host")
    return host is None or host.is_null or str(host.content).startswith("unix://")


def _local_path(folder: Path, written: str) -> str:
    return os.path.normpath(folder / os.path.expanduser(written))


def _remote_path(written: str) -> str:
    if not written.startswith("/"):
        raise BadInput(f"{quoted(written)} is on another machine; give its absolute path there")
    return written


def _asset_key(written: str) -> str:
    return parse_asset_address(written if ":" in written else f"pool:{written}").removeprefix("pool:")


def _wheel_source(folder: Path, written: str) -> str:
    if written.startswith("file://"):
        return _local_path(folder, written.removeprefix("file://"))
    return parse_http_url(written) if "://" in written else _local_path(folder, written)


def _registry(written: str) -> str:
    if not re.fullmatch(r"\w[\w.-]*(?::[0-9]+)?(?:/[\w.-]+)*/?", written):
        raise BadInput("expected HOST[:PORT]/PATH, without 'https://' or a password; sign in with 'docker login'")
    return written.rstrip("/")


def _stack(folder: Path, node: Node) -> Stack:
    keys = {**change_keys(lambda name: Path(_local_path(folder, name))), "tags": list_of(scalar(parse_tag))}
    fields = read_fields(node, keys)
    tags = fields.pop("tags", ())
    return Stack(build_change(node, fields), tags)


def _check_builder(pool: Pool, node: Node) -> None:
    if pool.builder is None:
        return
    engines = {runner.name: runner.engine for runner in pool.runners}
    if pool.builder not in engines:
        raise node.error(f"no runner is named {quoted(pool.builder)}; {suggestion(pool.builder, engines)}")
    if engines[pool.builder] != "docker":
        raise node.error(f"{quoted(pool.builder)} cannot build images; name a runner whose engine is docker")
