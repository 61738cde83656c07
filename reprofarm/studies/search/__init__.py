"""What bisect and minimize share: building and running the variants of one setup."""
