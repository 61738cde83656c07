"""Results on disk. The plain files are authoritative, and every index can be rebuilt from them."""
