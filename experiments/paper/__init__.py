"""The paper's tables, the controls that it lacks, and the comparison with peers."""
