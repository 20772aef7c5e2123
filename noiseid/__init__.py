"""Unit-level counterfactuals that abduct only the noises a question needs."""
