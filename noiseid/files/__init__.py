"""Graphs, tables and saved models."""
