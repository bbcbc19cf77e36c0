"""Each recipe turns a public file into a data set: python -m experiments.recipes NAME PATH --out FILE."""
