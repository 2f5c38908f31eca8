"""How snug takes over each framework. launch/hooks.py calls these as the program imports them."""
