"""The model language, equations as mechanisms, and their inversion."""
