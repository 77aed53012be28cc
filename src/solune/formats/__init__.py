"""File formats: images, TIFF stacks, video and flow."""
