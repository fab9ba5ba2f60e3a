"""The commands that use a trained model, and need no study."""
