"""facebookexperimental/triton#908: the response is multicast, but only CTA 0's barrier is armed."""

from response_ring import ResponseRing

from tilesim.designs import Arrive

Fixed = ResponseRing


class Broken(ResponseRing):
    def arm(self, full):
        yield Arrive(full, tx=16)
