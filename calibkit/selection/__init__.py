"""Which candidates come first."""
