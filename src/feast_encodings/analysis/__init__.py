"""Tools for trusting an encoding. Every value in them comes from the engine."""
