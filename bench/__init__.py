"""`./invoke bench`: the farm against a Dockerfile for each step. docs/figures.md has the method."""
