"""From columns to mechanisms: training rows, kinds and backend lookup, and the kit that backends are built from."""
