# FORWARD
from reprofarm.cli.scenario_tasks import MAX_REPORT_BYTES as MAX_REPORT_BYTES
