"""facebookexperimental/triton#1723: no proxy fence between reading a response and the next request into its slot."""

from response_ring import ResponseRing

from tilesim.designs import Arrive, Read

Fixed = ResponseRing


class Broken(ResponseRing):
    def take(self, slot, empty):
        response = yield Read(slot)
        yield Arrive(empty)
        return response
