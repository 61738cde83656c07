# FORWARD
from reprofarm.environment.images.builder import Builder as Builder
from reprofarm.environment.model import Environment as Environment
