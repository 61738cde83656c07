# FORWARD
from reprofarm.environment.scripts import script as script
