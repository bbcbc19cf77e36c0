"""A Dataset becomes batches of contexts and targets."""
