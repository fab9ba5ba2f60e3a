"""Protocols, budgets, the ensemble and scores."""
