"""Fitting the uncertainty model to the generator's true flow. It only calibrates: no flow network learns from it."""
