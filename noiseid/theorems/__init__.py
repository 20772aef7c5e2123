"""The theorems as executable statements, with strategies and a brute-force oracle."""
