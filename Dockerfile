# Untested: this image has never been built. See docs/production.md.
FROM python:3.11-slim

ENV PYTHONUNBUFFERED=1
RUN useradd --create-home --uid 10001 agent
WORKDIR /app
COPY . .
RUN pip install --no-cache-dir ".[redis]"

USER agent
RUN python -m livekit.agents download-files

# No shell in between, so that SIGTERM reaches the worker and it drains.
CMD ["voice-supervisor", "start", "agent.py"]
