"""The Redis store and the worker. Importing this package loads neither Celery nor a model SDK."""
