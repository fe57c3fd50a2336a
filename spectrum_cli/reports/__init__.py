"""Each result as blocks of text, tables and plots."""
