"""Anthropic."""

from voice_supervisor.plugin_api.vendor import ReplyReader, Vendor


class MessagesReader(ReplyReader):
    method = "_parse_event"

    def read(self, event: object = None, *_: object) -> None:
        self.note(getattr(event, "delta", None), "text", "thinking", "partial_json")
        self.note(getattr(event, "content_block", None), "name", "tool_use_id")


class Anthropic(Vendor):
    name, readers = "anthropic", (MessagesReader,)
