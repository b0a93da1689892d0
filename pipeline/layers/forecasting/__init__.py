"""Scaling, mixing over time, and predictions that are distributions."""
