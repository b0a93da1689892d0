"""Turns a Hugging Face checkpoint into a spec of native layers. It runs none of the checkpoint's code."""
