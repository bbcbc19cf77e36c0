"""Files, frames and questions become a Dataset."""
