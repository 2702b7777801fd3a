"""What is known about an incident: its runs, its cost, and what sets those runs apart."""
