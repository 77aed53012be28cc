"""Unsupervised fine-tuning on a user's own footage."""

from solune.adaptation.job import AdaptationResult, adapt

__all__ = ["AdaptationResult", "adapt"]
