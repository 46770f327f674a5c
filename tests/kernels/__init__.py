"""Every kernel against its reference, and the references against plain loops."""
