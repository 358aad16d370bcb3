"""The supervised LLM, which fails over between models even in the middle of a reply.

One call of `chat()` passes through these modules in order:

- `model` is the LLM that the session sees. It starts a `Completion` for each request.
- `completion` makes each attempt that the race asks for, and passes the winner's output on.
- `request_sender` asks one provider, with a chat from `history` and `history_shortener`.
- `stream_consumer` reads that provider's stream, and checks that it ended properly.
- `response_buffer` runs the chunks through `text_checks` and `tool_calls`.
- `duplicate_call_guard` and `slow_reply_monitor` may hold back output that is otherwise ready.
- `empty_replies` and `control` decide what a reply with no words means.
"""
