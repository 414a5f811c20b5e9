"""The checking driver: an adversary orders the machine, and happens-before covers the orders that it did not try."""
