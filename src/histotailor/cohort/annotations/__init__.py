"""Annotation files, a module for each format."""
