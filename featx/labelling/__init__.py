"""What a label is, where it comes from, and which picture it belongs to. No file format is here."""
