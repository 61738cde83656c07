# FORWARD
from reprofarm.views.admin import show_gc_result as show_gc_result
