# FORWARD
from reprofarm.environment.session import SCRATCH as SCRATCH
from reprofarm.environment.session import Output as Output
