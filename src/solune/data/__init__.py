"""Training data and public data sets."""
