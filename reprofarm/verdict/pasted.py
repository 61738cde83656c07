# FORWARD
from reprofarm.verdict.offline import OfflineVerdict as OfflineVerdict
from reprofarm.verdict.offline import judge_log as judge_log
from reprofarm.verdict.offline import judge_replies as judge_replies
