"""Finds, without running it, what in a program is unsupported or behaves differently here."""
