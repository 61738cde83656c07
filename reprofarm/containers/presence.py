# FORWARD
from reprofarm.containers.client import why_no_engine as why_no_engine
