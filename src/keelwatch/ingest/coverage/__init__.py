"""Which rules can fire on what a service sends, and which actions can reach it."""
