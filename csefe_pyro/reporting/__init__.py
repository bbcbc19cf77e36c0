"""What a person reads: the diagnosis, the plots and the page."""
