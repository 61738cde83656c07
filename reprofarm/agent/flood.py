# FORWARD
from reprofarm.agent.log_buffer import BoundedLog as BoundedLog
