"""`keelwatch demo`: a simulated fleet that reports to a real server through its API."""
