"""The default model, in which the items of a row call each other up."""
