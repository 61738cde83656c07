"""Shows answers to people: on the terminal, as JUnit XML, and without what is private."""
