"""How a stimulus is encoded and decoded."""
