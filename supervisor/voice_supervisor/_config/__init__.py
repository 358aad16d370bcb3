"""Every setting, and every parser of what users type."""
