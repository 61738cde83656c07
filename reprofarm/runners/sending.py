# FORWARD
from reprofarm.runners.image_transfer import Sender as Sender
