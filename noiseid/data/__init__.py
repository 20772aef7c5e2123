"""Evidence and training rows, from frames, files and dicts; and answers in the same forms."""
