"""How snug reaches a Python and its children. Every Python loads this, so it stays light."""
