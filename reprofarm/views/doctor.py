# FORWARD
from reprofarm.views.admin import show_diagnosis as show_diagnosis
