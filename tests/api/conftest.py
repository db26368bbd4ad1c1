from tests.export.fixtures import trained

__all__ = ["trained"]
