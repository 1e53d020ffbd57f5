"""The passes that depend on a CPU's registers, caches and instructions."""
