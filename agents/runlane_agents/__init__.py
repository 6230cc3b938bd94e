"""Agents, tools, model clients and the journal. Knows nothing of Redis or Celery."""
