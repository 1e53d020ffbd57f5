"""`quantize="int8"`, and finding the layers whose lower precision costs a model most."""
