"""Checks the quality of single model replies. The code is pure.

`files.py` reads replies, `degeneration.py` finds broken text, and `reference.py` compares with a recorded reply.
"""
