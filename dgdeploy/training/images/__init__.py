"""What a run learns from: the split, the decoded images, and the changes that are made to them."""
