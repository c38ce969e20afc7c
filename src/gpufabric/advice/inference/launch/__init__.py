"""The script that starts a serving layout, and the benchmark that checks it."""
