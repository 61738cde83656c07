# FORWARD
from reprofarm.hardware.health import watch_card_health as watch_card_health
