"""Protocols, budgets, the ensemble, scores and statistics."""
