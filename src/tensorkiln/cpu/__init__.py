"""All that is particular to CPUs and microcontrollers."""

from tensorkiln.cpu.device import Fast, Small

__all__ = ["Fast", "Small"]
