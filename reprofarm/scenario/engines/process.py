# FORWARD
from reprofarm.scenario.pool_engines import ProcessSettings as Settings

__all__ = ["Settings"]
