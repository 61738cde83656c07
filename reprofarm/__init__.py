"""Reproduce LLM inference bugs in containers, and verify their fixes."""

from importlib import import_module

VERSION = "0.2.0"

# Resolved on first use, so that a command imports only what it needs.
_HOMES = {
    "BadInput": "errors",
    "Change": "scenario.schema",
    "Farm": "studies.farm",
    "FarmError": "errors",
    "Workspace": "scenario.workspace",
    "load_scenario": "scenario.loading",
    "matrix": "studies.matrix.study",
    "read_result": "store.results",
    "repro": "studies.repro",
    "verify": "studies.verify",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'reprofarm' has no attribute '{name}'")
    return getattr(import_module(f"reprofarm.{_HOMES[name]}"), name)
