"""What runs inside an agent: reporting, guarding, and carrying out actions."""
