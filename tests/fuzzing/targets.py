"""Every parser of ours. A target is a context that gives a function to feed bytes to, and samples of good input."""

from functools import partial

from tests.fuzzing import calls, texts

TARGETS = {
    **{target.__name__: target for target in (texts.filters, texts.cron, texts.schedules, texts.attributes)},
    **{target.__name__: partial(calls.live, target) for target in (calls.tokens, calls.frames, calls.commands)},
}
