"""How each family of models writes a tool call, or its reasoning, when that leaks into its text.

Only a vendor's own tokens are listed. Code or JSON that resembles a call may be the answer itself.
"""

import re
from dataclasses import dataclass

from .failures import Kind

_ATOM = re.compile(r"\(\?(?:i\)|P<\w+>|:)|[()|?*+]|(?P<atom>\\.|\[(?:\\.|[^]])+]|.)")


class Shape:
    """A pattern, and its beginnings. It may not use counted repeats or look around."""

    def __init__(self, pattern: str) -> None:
        self.whole = re.compile(pattern)
        self.begun = re.compile(
            _ATOM.sub(lambda part: rf"(?:{part[0]}|\Z)" if part["atom"] else part[0], pattern)
        )


@dataclass(frozen=True)
class Form:
    kind: Kind
    opening: Shape
    closing: str
    """A pattern, in which `{tag}` is the opening's group of that name."""
    in_prose: Shape | None = None
    """What shows that an opening is meant, where it may only be spoken of."""


ARGUMENTS = "the bracket that closes the arguments"
AT_ONCE = ""
FENCE = "```"
FIRST_WORDS = ("analysis", "assistant", "commentary", "function", "functools", "to", "tool_code")
"""An opening begins with one of these or a bracket. Other words are not examined."""
A_SENTENCE_GOES_ON = Shape(r",? [a-z]")
"""After a token, this shows that it was a word of the sentence."""

_NEVER = Shape(r"[^\s\S]")
_A_CALL = Shape(r"\s*(?:[{\[<]|[\w.:-]+\n?[({\[<])")
_A_THOUGHT = Shape(r"[\w\r\n]| [A-Z]")

# DeepSeek uses the second of each
_BAR = "[|\uff5c]"
_GAP = "[_\u2581]"
_CALL_TAG = "(?:\\w+:|\uff5cDSML\uff5c)?(?:tool_?calls?|tool_use|tool_code|function(?:_calls?)?)"
_THOUGHT_TAG = r"(?:\w+:)?(?:think(?:ing)?|thoughts?|reasoning|reflection|analysis|scratchpad)"


def _call(opening: str, closing: str = ARGUMENTS, in_prose: Shape | None = None) -> Form:
    return Form(Kind.TOOL_MARKUP, Shape(opening), closing, in_prose)


def _thought(opening: str, closing: str, in_prose: Shape | None = None) -> Form:
    return Form(Kind.REASONING, Shape(opening), closing, in_prose)


FORMS = (
    # Hermes, Qwen, GLM, Nemotron and Claude
    _call(rf"(?i)<(?P<tag>{_CALL_TAG})>", "(?i)</{tag}>", _A_CALL),
    # Llama, Qwen Coder and Claude
    _call(
        r"<(?P<tag>(?:\w+:)?(?:function|invoke|tool_call))(?:[=/(]| name=.)[\w.-]+[\"')]?>?",
        "</{tag}>",
        Shape(r"\s*[{\[(<]"),
    ),
    _call(r"function=[\w-]+>\s*\{"),  # Llama, when it drops the bracket
    # DeepSeek, Kimi, LFM, Llama 4 and InternLM
    _call(
        rf"<{_BAR}(?P<tag>tool{_GAP}calls?(?:_section)?|python|action){_GAP}(?:begin|start){_BAR}>",
        rf"<{_BAR}{{tag}}{_GAP}end{_BAR}>",
        _A_CALL,
    ),
    # Gemma and Command
    _call(
        r"<\|tool_call>|<start_function_call>|<\|START_ACTION\|>|\[TOOL_REQUEST]",
        r"<tool_call\|>|<end_function_call>|<\|END_ACTION\|>|\[END_TOOL_REQUEST]",
        _A_CALL,
    ),
    # Mistral, Llama 3, Granite and Phi
    _call(r"\[TOOL_CALLS]|<\|(?:python_tag|tool_call)\|>", ARGUMENTS, _A_CALL),
    _call(r"functools\[\s*\{"),
    # Gemini
    _call(rf"{FENCE}tool_(?:code|call)|tool_code\s+print\(default_api\."),
    # Harmony, with or without its special tokens
    _call(
        r"(?:assistant)?(?:commentary|analysis)? ?to=(?:functions|multi_tool_use)\.[\w-]+"
        r"\s*(?:(?:json|code|commentary)\s*)*[{<]"
    ),
    _thought(rf"(?i)<(?P<tag>{_THOUGHT_TAG})>", "(?i)</(?:{tag}|think|thinking)>", _A_THOUGHT),
    # Magistral, Kimi, Command and Gemma
    _thought(
        "\\[THINK]|\u25c1think\u25b7|"
        r"<\|(?:START_THINKING\|>|begin_of_thought\|>|channel>thought)",
        "\\[/THINK]|\u25c1/think\u25b7|" r"<\|(?:END_THINKING|end_of_thought)\|>|<channel\|>",
        _A_THOUGHT,
    ),
    # Harmony, with and without its special tokens
    _thought(r"<\|channel\|>analysis", r"<\|end\|>|<\|channel\|>(?:final|commentary)"),
    _thought(r"analysis[A-Z]", r"assistant(?:final|(?=commentary))", _NEVER),
    # What is left around those
    _thought(
        r"<\|(?:im_)?start\|>assistant|<\|channel\|>(?:final|commentary)|assistantfinal"
        r"|<\|(?:message|end|return|call|eo[mt]_id|im_end|(?:START|END)_RESPONSE"
        r"|(?:begin|end)_of_solution)\|>",
        AT_ONCE,
    ),
    _thought(r"</think(?:ing)?>", AT_ONCE, _NEVER),
    _call(rf"</{_CALL_TAG}>", AT_ONCE, _NEVER),
)
