# FORWARD
from reprofarm.scenario.pool_engines import SlurmSettings as Settings

__all__ = ["Settings"]
