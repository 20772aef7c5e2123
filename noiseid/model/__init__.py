"""Variables, mechanisms, models and queries, as immutable values."""
