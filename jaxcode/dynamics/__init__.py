"""How precision grows while a display is seen."""
