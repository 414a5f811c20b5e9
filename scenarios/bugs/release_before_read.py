"""tile-ai/tilelang#2420: a consumer releases the response's slot, and only then reads it."""

from response_ring import ResponseRing

from tilesim.designs import Arrive, Fence, Read

Fixed = ResponseRing


class Broken(ResponseRing):
    def take(self, slot, empty):
        yield Arrive(empty)
        response = yield Read(slot)
        yield Fence()
        return response
