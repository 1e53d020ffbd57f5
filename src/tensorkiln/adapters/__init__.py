"""The interfaces of other libraries, served by compiled models."""
