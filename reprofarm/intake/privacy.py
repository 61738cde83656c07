# FORWARD
from reprofarm.intake.report import without_personal_data as without_personal_data
