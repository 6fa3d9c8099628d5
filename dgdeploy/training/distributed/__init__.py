"""Training in the several processes that torchrun starts. One process alone is a team of one."""
