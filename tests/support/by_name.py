"""An agent for test modules that would otherwise declare a class for each scenario."""

import sys

from runlane import BaseAgent


class ByName(BaseAgent):
    """Runs the function that the input names, from the module of its subclass."""

    model = []

    async def process(self, input, ctx):
        return await getattr(sys.modules[type(self).__module__], input)(ctx)
