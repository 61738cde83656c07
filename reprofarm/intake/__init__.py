"""Turns a bug report's text into facts and a draft scenario. The code is pure: it runs nothing and writes no file.

The steps, in order:

1. `report.py` reads a pasted text or a saved issue, and removes private data.
2. `report_text.py` cuts it into lines of prose, code and log.
3. `facts.py` collects the facts. Each kind has a module that finds its mentions, which `mentions.py` ranks.
4. `draft.py` and `launch.py` choose the scenario's keys, and `writing.py` writes them as YAML.
5. `leads.py` suggests causes, `duplicates.py` finds related scenarios, and `questions.py` asks for what is missing.
"""
