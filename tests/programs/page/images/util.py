"""It differs from its namesake only in its folder and its size."""


def load():
    return bytearray(3 << 20)
