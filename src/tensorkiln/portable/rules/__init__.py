"""The local identities of `simplify`, by subject."""
