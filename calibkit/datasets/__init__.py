"""Opens a set to be read: one that calibkit stored, or anybody else's."""
