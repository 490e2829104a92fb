"""Pure functions on arrays: from a photo to a sample, and back to something viewable."""
