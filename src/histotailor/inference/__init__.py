"""Using a trained model: maps, shares, grades, features, explanations and suggestions."""
