"""Protocols: the ways from an encoder and labels to a classifier, a file each."""
