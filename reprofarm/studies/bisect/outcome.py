# FORWARD
from reprofarm.studies.bisect.study import Bisection as Bisection
