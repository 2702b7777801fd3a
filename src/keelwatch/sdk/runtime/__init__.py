"""What goes on inside one live run: its steps, their checks, and the actions upon it."""
