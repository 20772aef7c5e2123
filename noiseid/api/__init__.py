"""The public calls: their signatures and docstrings. Each translates its arguments, and delegates."""
