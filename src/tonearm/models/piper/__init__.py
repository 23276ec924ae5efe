"""Piper voices: VITS graphs run by ONNX Runtime."""
