"""All that is particular to CPUs and microcontrollers."""
