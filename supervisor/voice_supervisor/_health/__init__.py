"""Provider health, shared between calls."""

from .store import StoreError, check_store, default_worker_url

__all__ = ["StoreError", "check_store", "default_worker_url"]
