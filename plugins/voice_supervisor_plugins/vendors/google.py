"""Google."""

from livekit.agents import APIStatusError

from voice_supervisor.plugin_api.vendor import ReplyReader, Vendor


class GeminiReader(ReplyReader):
    method = "_parse_part"

    def read(self, _: object = None, part: object = None, *__: object) -> None:
        self.note(part, "text", "executable_code", "code_execution_result", "tool_call")


class Google(Vendor):
    name, readers, private_fields = "google", (GeminiReader,), ("google",)

    def is_empty_reply(self, error: Exception) -> bool:
        return (
            isinstance(error, APIStatusError)
            and error.message == "no response generated"
            and str(error.body).endswith("STOP")
        )
