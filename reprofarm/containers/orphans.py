# FORWARD
from reprofarm.containers.container import UNSTARTED_SECONDS as UNSTARTED_SECONDS
from reprofarm.containers.container import container_name as container_name
from reprofarm.containers.container import is_orphan as is_orphan
