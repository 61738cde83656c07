"""The `minimize` study: which of the differences from a working list of packages bring the bug?"""
