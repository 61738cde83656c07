# FORWARD
from reprofarm.scenario.folder import FILE_NAMES as FILE_NAMES
