"""Keeps what was built, and finds it again without importing the compiler."""
