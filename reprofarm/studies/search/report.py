# FORWARD
from reprofarm.studies.search.context import SearchReport as SearchReport
from reprofarm.studies.search.context import Step as Step
