"""Rules that drop text which the server has sent twice."""
