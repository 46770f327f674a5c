"""The protocol by which an object saves and loads itself. ``nnkit.serializers`` has the formats.

One method serves both directions::

    def serialize(self, serializer):
        self.count = serializer("count", self.count)
        self.model.serialize(serializer["model"])
"""

from nnkit.core.serializer import *
from nnkit.core.serializer import __all__
