# FORWARD
from reprofarm.studies.run_counts import RunCounts as RunCounts
