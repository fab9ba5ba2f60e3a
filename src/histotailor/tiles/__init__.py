"""The tile store: shards of encoded images with their positions."""
