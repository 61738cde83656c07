# FORWARD
from reprofarm.scenario.pins import parse_package_list as parse_package_list
