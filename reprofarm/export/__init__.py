"""A reproducer for an upstream maintainer, which needs Docker and nothing of the farm."""
