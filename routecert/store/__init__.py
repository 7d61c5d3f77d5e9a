"""What a run keeps on disk: formats, hashes, checkpoints, routed cases, and their verification."""
