"""A differential tester: `python -m tests.fuzzing FIRST_SEED COUNT`."""
