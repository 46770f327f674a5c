"""Slow checks of builds and of hard use. Each has a make target."""
