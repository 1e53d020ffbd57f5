"""What every device uses to turn a group of fused nodes into code."""
