# FORWARD
from reprofarm.scenario.pins import read_snapshot as read_snapshot
