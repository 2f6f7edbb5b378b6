"""Users' own files, in any format and with any column names."""
