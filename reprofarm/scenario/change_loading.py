# FORWARD
from reprofarm.scenario.changes import SHARED_KEYS as SHARED_KEYS
from reprofarm.scenario.changes import build_change as build_change
from reprofarm.scenario.changes import change_keys as change_keys
