# FORWARD
from reprofarm.verdict.replies.reference import Recorded as Recorded
from reprofarm.verdict.replies.reference import read_recorded as read_recorded
