"""A study on disk: its parameters, paths, presets, fingerprints and release, and what its stages share."""
