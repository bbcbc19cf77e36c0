"""Files and frames become a Dataset, and a Dataset becomes batches of targets and contexts."""
