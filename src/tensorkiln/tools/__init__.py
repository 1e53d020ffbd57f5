"""Programs that write pages of the manual."""
