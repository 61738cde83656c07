# FORWARD
from reprofarm.views.admin import show_shell_banner as show_shell_banner
from reprofarm.views.admin import stand_in_label as stand_in_label
