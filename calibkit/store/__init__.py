"""Sets on disk: their formats, their manifest, the all-or-nothing commit, and the set that feeds the compiler."""
