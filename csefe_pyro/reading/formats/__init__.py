"""Files become tables, or entries if they hold a matrix. Each kind of file has its reader here."""
