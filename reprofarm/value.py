"""The base of the immutable values that the steps hand to one another."""

import msgspec


class Value(msgspec.Struct, frozen=True):
    """An immutable, typed record with a JSON form. Make a changed copy with `msgspec.structs.replace`."""
