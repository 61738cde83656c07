# FORWARD
from reprofarm.environment.venvs.builder import missing_packages as missing_packages
