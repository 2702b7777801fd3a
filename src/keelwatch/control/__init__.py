"""The server side of actions: orders for agents, operators' commands, and the breaker."""
