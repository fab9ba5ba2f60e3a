"""One file for each command of `histotailor`. cli.py declares their arguments."""
