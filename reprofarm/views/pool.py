# FORWARD
from reprofarm.views.admin import show_runners as show_runners
