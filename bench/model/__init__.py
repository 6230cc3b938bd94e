"""A scripted OpenAI-compatible server, cheap enough to share a core with Redis and the subscriber."""
