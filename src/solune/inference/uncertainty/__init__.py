"""A small model that predicts, for any flow between two frames, its error and whether the scene is at rest."""
