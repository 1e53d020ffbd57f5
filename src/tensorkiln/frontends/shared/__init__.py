"""Operators that several file formats have, spelt in our ops.

Their keywords are ONNX's attributes, so that most serve as its converters just as they are.
"""
