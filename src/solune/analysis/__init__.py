"""Answers that are built on flow: tracks, aligned stacks, and fields in physical units."""
