"""One module for each kind of file. Each turns a file into unchecked entries."""
