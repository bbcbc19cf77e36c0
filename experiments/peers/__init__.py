"""The strongest other ways to complete a row, each tuned on validation rows and scored on test rows."""
