"""How each op with an effect is translated. Importing this fills `writer.RULES`."""

from tilesim.compiled.ttgir.rules import global_memory, on_chip, synchronisation, tensor_core

__all__ = ["global_memory", "on_chip", "synchronisation", "tensor_core"]
