"""The forms that products take once their weights are laid out for a CPU's kernels."""
