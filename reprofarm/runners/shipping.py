# FORWARD
from reprofarm.runners.image_transfer import building_engine as building_engine
from reprofarm.runners.image_transfer import push_by_digest as push_by_digest
