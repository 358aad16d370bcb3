"""Gives a function that wraps a plugin's constructor the signature of that constructor.

When a provider is built from a name such as `openai/gpt-realtime-2.1?voice=marin`, the supervisor
checks each option against the constructor's signature and converts it to the declared type. A
wrapper that only declares `**options` would defeat both steps.
"""

import inspect
from collections.abc import Callable
from typing import Any


def with_signature_of(
    plugin_class: type[Any], wrapper: Callable[..., Any], *, extra_option: str
) -> Callable[..., Any]:
    """Declare that `wrapper` takes the class's named options and one more string, and return it.

    The class's own `**kwargs` is left out, so that a misspelt option is reported.
    """
    signature = inspect.signature(plugin_class)
    named = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
    extra = inspect.Parameter(extra_option, inspect.Parameter.KEYWORD_ONLY, annotation=str)

    vars(wrapper).update(
        __signature__=signature.replace(parameters=[*named, extra]),
        # Annotations that are strings are resolved in the module of the wrapped function.
        __wrapped__=plugin_class.__init__,
    )
    return wrapper
