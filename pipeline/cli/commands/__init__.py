"""The commands, by subject. `pipeline` imports a function on first use, so `--help` loads no torch."""
