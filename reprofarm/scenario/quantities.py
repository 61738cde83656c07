# FORWARD
from reprofarm.scenario.values import parse_duration as parse_duration
from reprofarm.scenario.values import parse_moment as parse_moment
from reprofarm.scenario.values import parse_share as parse_share
from reprofarm.scenario.values import parse_size as parse_size
