"""Files of past runs, read into native events."""
