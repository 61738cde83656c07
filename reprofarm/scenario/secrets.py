"""The secret values that a setup or a change holds, which no output may show."""

import msgspec

from reprofarm.redaction import secrets_in
from reprofarm.scenario.schema import Change, Setup


def secrets_of_setup(setup: Setup) -> set[str]:
    """Those in its variables, commands, addresses and requests, and in its fixes."""
    probes = msgspec.to_builtins(setup.probes)
    secrets = secrets_in([setup.env, setup.launch, setup.pins, setup.build, setup.ready, probes])
    return secrets.union(*map(secrets_of_change, setup.fixes.values()))


def secrets_of_change(change: Change) -> set[str]:
    return secrets_in([change.env, change.launch, change.pins])
