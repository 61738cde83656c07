"""Turns a run's evidence into a verdict. The code is pure, so stored evidence can be judged again without hardware.

Start at `judge.py`. It reads a run through `observation.py`, asks `conditions.py` whether the expected bug appeared,
and asks `diagnosis.py` whether anything else went wrong.
"""
