"""The bridge from `/v1/responses`: a request becomes a chat request, and its repaired chunks become events."""
