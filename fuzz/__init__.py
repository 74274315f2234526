"""Coverage-guided fuzzing of every parser in hans. docs/reliability.md says how to run it."""
