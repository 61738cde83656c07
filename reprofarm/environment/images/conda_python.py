# FORWARD
from reprofarm.environment.conda import find_tool as find_tool
