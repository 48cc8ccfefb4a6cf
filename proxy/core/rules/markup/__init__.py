"""Rules about markers in the text, such as reasoning tags and control tokens."""
