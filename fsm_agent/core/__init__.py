"""The pure core: no clock, socket, randomness or `await`."""
