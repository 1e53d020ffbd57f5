"""The passes that are right for every device."""
