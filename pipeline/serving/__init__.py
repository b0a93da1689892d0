"""The server, and predictions from files. Nothing here imports torch."""
