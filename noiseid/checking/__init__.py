"""Checks of a model against data, and of a backend against the laws that the engine relies on."""
