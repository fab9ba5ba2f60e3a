"""The pretraining tasks, a file each."""
