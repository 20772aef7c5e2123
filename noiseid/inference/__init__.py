"""Abduction, action and prediction, written once over Mechanism."""
