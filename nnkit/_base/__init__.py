"""Arrays, devices, settings, checks and files: what every layer needs. It needs only NumPy."""
