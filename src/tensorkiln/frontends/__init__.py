"""One folder a format. Opsets, negative axes and implicit broadcasting end here."""
