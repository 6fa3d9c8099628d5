"""Edits to an ONNX graph in memory. Nothing here runs a model."""
