"""Scheduling, graph capture, per-stream state and sampling."""
