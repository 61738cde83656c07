# FORWARD
from reprofarm.containers.container import await_background as await_background
from reprofarm.containers.container import in_background as in_background
