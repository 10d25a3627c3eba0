def wrap(address: int, owner: object, has_version: bool) -> object:
    """A capsule of the scull_tensor at that address, which keeps the owner alive."""

def look(capsule: object) -> tuple[int, bool]:
    """The address of the capsule's tensor, and whether that is read only. It stays untaken."""
