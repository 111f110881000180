"""The one table reader: `sheets` splits a file, `header` finds the table, `columns` reads it."""
