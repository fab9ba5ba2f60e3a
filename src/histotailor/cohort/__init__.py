"""Who and what is in a study: slides, labels, patients and splits."""
