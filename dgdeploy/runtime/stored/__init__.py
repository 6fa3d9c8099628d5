"""The files of each kind of model. `artifact.open_artifact` chooses between them."""
