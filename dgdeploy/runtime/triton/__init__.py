"""Models as Triton describes and stores them."""
