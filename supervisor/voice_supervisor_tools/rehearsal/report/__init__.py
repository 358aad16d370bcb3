"""The page that shows how rehearsed calls went."""
