"""Drives the built `keg` program, as a user would."""
