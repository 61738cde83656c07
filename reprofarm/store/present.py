# FORWARD
from reprofarm.store.inputs import has_another_change as has_another_change
from reprofarm.store.results import copied_files_digest as copied_files_digest
from reprofarm.studies.current_workspace import FILES as FILES
from reprofarm.studies.current_workspace import CurrentWorkspace as CurrentWorkspace
