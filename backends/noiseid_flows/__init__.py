"""The default backend: normalising flows, built on nflows."""
