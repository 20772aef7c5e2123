"""Abduction by four solvers, and the one prediction that follows each of them."""
