"""Reading and checking trials. Nothing here needs JAX."""
