"""Plots, notebook and terminal output, and the report."""
