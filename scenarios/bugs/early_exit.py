"""facebookexperimental/triton#1108: CTA 0 exits while its peers have still to release its last slot."""

from response_ring import ResponseRing

Fixed = ResponseRing


class Broken(ResponseRing):
    def tail(self, cta, state):
        yield from ()
