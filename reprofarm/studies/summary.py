# FORWARD
from reprofarm.studies.run_counts import summarize as summarize
