# FORWARD
from reprofarm.environment.images.metadata import LAYERS as LAYERS
from reprofarm.environment.images.metadata import PARENT as PARENT
from reprofarm.environment.images.metadata import labels_of as labels_of
from reprofarm.environment.images.metadata import own_tags as own_tags
