"""The `flow` job: its writers, its storage formats, and the reader of its results."""
