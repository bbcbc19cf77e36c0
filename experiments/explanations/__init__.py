"""Whether explanations, real pairs and substitutes are true."""
