"""What the command line does besides compiling."""
