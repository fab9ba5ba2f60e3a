"""Encoders, classifiers and the saved model."""
