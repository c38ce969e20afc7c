"""What every launch shares: shell commands, and the files that start them on a cluster."""
