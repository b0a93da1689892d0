"""The checker's diagnostics, restated at the config's lines and in the legacy API."""
