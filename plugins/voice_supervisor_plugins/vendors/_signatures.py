"""For a function that stands in for a plugin's constructor."""

import inspect
from collections.abc import Callable
from typing import Any


def with_options_of(plugin: type[Any], build: Callable[..., Any], own: str) -> Callable[..., Any]:
    """Declares that `build` takes the plugin's named options, and the text `own`.

    Options are checked against a signature, and read as the types that it declares.
    """
    signature = inspect.signature(plugin)
    named = [each for each in signature.parameters.values() if each.kind is not each.VAR_KEYWORD]
    added = inspect.Parameter(own, inspect.Parameter.KEYWORD_ONLY, annotation=str)
    vars(build).update(
        __signature__=signature.replace(parameters=[*named, added]), __wrapped__=plugin.__init__
    )
    return build
