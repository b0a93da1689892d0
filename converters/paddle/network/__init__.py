"""The network that a running config builds: its layers, parameters, names and input types."""
