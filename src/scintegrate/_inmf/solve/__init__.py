"""The objective, and the one solver that minimises it."""
