"""The `paddle` package that a config imports, apart from its layer functions. Used in the child process only."""
