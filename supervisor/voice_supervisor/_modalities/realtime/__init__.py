"""The supervised realtime model.

One `Link` serves at a time. Whatever a successor would need is kept outside it, and the `Driver`
replaces a link that fails. While one is silent or late, an `Inquiry` opens others, unheard.

    the session ── Session ─┬─ Briefing: instructions, tools, history ─┐
                            ├─ Hearing: the caller's audio and turns ──┼─ Link ── a model, or
                            └─ Replies: what is being said ────────────┘          the pipeline
"""
