"""Columns and their kinds, backend lookup, the linear backend and diagnostics."""
