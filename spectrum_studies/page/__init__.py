"""A comparison as blocks of text, tables and plots."""
