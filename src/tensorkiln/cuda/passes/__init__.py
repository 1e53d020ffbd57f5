"""The passes that bring a graph into the form that a GPU's kernels take."""
