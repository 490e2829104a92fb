"""Text, JSON and HTML: views of one list of findings."""
