"""A plan's LLMs."""

import asyncio
import json
import re

from livekit.agents import DEFAULT_API_CONNECT_OPTIONS as OPTIONS
from livekit.agents import APIStatusError, llm, utils

from .plans import ODD_REPLIES, OLDEST, SUSPECT_REPLIES, TALK_OF_A_TOOL, UNKNOWN_TOOL, words
from .providers import Scripted
from .unlike import UNINVITED, as_planned, planned_words, reworded

_PREAMBLE = "I apologize for the interruption."


class ScriptedLLM(Scripted, llm.LLM):
    modality = "llm"

    def __init__(self, plan, position, lag, outcome):
        super().__init__()
        self.script(plan, position, lag)
        self.outcome = outcome

    def chat(self, *, chat_ctx, tools=None, conn_options=OPTIONS, **_):
        return _Completion(
            self, chat_ctx=chat_ctx.copy(), tools=tools or [], conn_options=conn_options
        )

    def answer(self, items, fault):
        """The latency, the text and the tool calls."""
        at = max((n for n, item in enumerate(items) if _is_callers(item)), default=None)
        if not any(getattr(item, "role", None) == "system" for item in items):
            self.requests.append(("a control question", False))
            return self.latency(self.requests[-1]), "OK.", []
        asked, since = ("", []) if at is None else (items[at].text_content, items[at + 1 :])
        has_result = any(item.type == "function_call_output" for item in since)
        self.requests.append((asked.lower(), has_result))
        self.check_history(items)
        turn = self.finished_turn(items)
        text, tool = self.reply(turn, has_result=has_result)
        if tool == UNKNOWN_TOOL or not (text or tool):
            self.outcome.doubtful_replies += 1
        if turn and self.spec.acts:
            self.outcome.tool_runs.append(("inside chat", turn.said[-1]))
        copied = ""
        if [getattr(item, "role", None) for item in since[-2:]] == ["assistant", "user"]:
            copied, text = self.continuation(text, since[-2].text_content, since[-1].text_content)
        if turn and fault and fault.kind == "cut" and fault.after:
            self.note_cut(turn, copied + text, tool, fault.after)
        calls = [self.call(tool, turn, items)] if tool else []
        own = reworded(text) if self.position else text
        return self.latency(self.requests[-1], turn), copied + own, calls

    def reply(self, turn, *, has_result):
        """The text, and the name of a tool to call."""
        if turn and turn.tool and not has_result:
            return turn.preamble, turn.tool
        text = turn.reply if turn else ""
        if not self.spec.invents:
            return text, None
        if text == TALK_OF_A_TOOL and not has_result:
            return "", "pay"
        if has_result and not text:
            return "", turn and turn.tool
        return UNINVITED if text in ("", *ODD_REPLIES, *SUSPECT_REPLIES) else text, None

    def call(self, tool, turn, items):
        number = sum(_is_callers(item) or item.type == "function_call" for item in items)
        arguments = json.dumps({"order": turn.said[-1]})
        return llm.FunctionToolCall(name=tool, arguments=arguments, call_id=f"call_{number}")

    def continuation(self, text, said, request):
        """What it writes before any new words, and those words."""
        rest = text.removeprefix(as_planned(said).rstrip())
        quoted = re.search(r'"(.+)"', request)
        if not quoted or self.spec.continues == "plainly":
            return "", rest
        if self.spec.continues == "echo":
            return said, ""
        return quoted[1] if self.spec.continues == "quote" else f"{_PREAMBLE} {quoted[1]}", rest

    def note_cut(self, turn, text, tool, chunks):
        """A clean end, from a plugin that gives no reason for it, looks like any other."""
        self.spoiled += planned_words(" ".join(text.split()[chunks:]))
        if tool and len(text.split()) >= chunks:
            self.spoiled += words(turn.reply)

    def check_history(self, items):
        if self.spec.context is None:
            texts = (item.text_content for item in items if item.type == "message")
            if self.plan.past_turns and OLDEST not in texts:
                self.outcome.trimmed_for.append(self.model)
        elif len(items) > self.spec.context:
            body = {"code": "context_length_exceeded", "message": "The context is too long."}
            raise APIStatusError(body["message"], status_code=400, body=body, retryable=False)

    def finished_turn(self, items):
        """The turn that the caller has just completed. Half of one is met with silence."""
        if not next((i.text_content for i in reversed(items) if _is_users(i)), None):
            return None  # the button was pressed for a noise
        said = words(" ".join(item.text_content for item in items if _is_callers(item)))
        for turn in self.plan.turns:
            if said and said[-1:] == turn.said[-1:]:  # its phrases may be the same
                return None if said.count(said[-1]) % turn.said.count(said[-1]) else turn
        return None


def _is_users(item):
    return item.type == "message" and item.role == "user"


def _is_callers(item):
    """Unlike a message that the supervisor adds, a transcript is nothing but bare words."""
    text = item.text_content if _is_users(item) else None
    return bool(text) and text.lower().split() == words(text)


class _Completion(llm.LLMStream):
    def __init__(self, model, **arguments):
        super().__init__(model, **arguments)
        self._fault = model.present_fault()

    async def _run(self):
        model = self._llm
        latency, text, calls = model.answer(self.chat_ctx.items, self._fault)
        parts = [{"content": word} for word in re.findall(r"\s*\S+", text)]
        parts += [{"tool_calls": [call]} for call in calls]
        request_id = utils.shortuuid()
        await asyncio.sleep(latency)
        for part in parts:
            word = "".join(words(part.get("content", "")))
            if pause := model.plan.hesitation(word, "llm", model.position):
                await asyncio.sleep(pause)
            delta = llm.ChoiceDelta(role="assistant", **part)
            self._event_ch.send_nowait(llm.ChatChunk(id=request_id, delta=delta))
            await asyncio.sleep(0.011)
        usage = llm.CompletionUsage(prompt_tokens=9, completion_tokens=len(parts), total_tokens=9)
        self._event_ch.send_nowait(llm.ChatChunk(id=request_id, usage=usage))
