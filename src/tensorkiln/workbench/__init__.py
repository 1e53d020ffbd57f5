"""The tools that explain a model: verify, profile and inspect."""
