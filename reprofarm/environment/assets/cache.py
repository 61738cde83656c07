# FORWARD
from reprofarm.environment.assets.mounts import models_folder as models_folder
