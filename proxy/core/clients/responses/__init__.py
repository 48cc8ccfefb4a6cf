"""The Responses API: a request becomes a chat request, and its repaired chunks become events."""
