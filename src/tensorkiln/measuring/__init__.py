"""Timing a model, alone or beside another runtime."""
