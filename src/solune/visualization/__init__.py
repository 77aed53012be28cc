"""Images and figures of flow, velocity fields and tracks."""
