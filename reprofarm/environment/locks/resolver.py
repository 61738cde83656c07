# FORWARD
from reprofarm.environment.locks.lock import lock_path as lock_path
