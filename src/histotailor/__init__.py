"""Learn from pathology slides with few labels."""
