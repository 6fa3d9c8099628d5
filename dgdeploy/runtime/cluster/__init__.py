"""Work on a Ray cluster. Ray is imported only once a cluster is named."""
