"""One Question, and a module for each thing that is asked with it."""
