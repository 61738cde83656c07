# FORWARD
from reprofarm.environment.venvs.sandbox_session import RelayLink as RelayLink
