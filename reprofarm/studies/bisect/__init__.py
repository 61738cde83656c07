"""The `bisect` study: which release, image, day or commit brought the bug, or removed it?"""
