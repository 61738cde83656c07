"""The dashboard: a static site that works from disk."""
