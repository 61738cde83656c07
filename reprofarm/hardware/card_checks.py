# FORWARD
from reprofarm.hardware.health import BUSY_BYTES as BUSY_BYTES
from reprofarm.hardware.health import WAIT_SECONDS as WAIT_SECONDS
from reprofarm.hardware.health import CardChecks as CardChecks
from reprofarm.hardware.health import taken_renders as taken_renders
