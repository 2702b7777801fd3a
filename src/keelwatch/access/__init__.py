"""Projects, tokens, and the gate that every request passes."""
