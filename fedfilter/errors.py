"""The errors that users are meant to read."""


class FedFilterError(ValueError):
    """Bad input. The message is one line, with the cause and the fix."""


class NothingLeftError(FedFilterError):
    """The filter kept no image. Flower sends this text to the server, so it holds no count or path."""

    def __init__(self, message: str = "this client has nothing to train on, and sits the round out") -> None:
        super().__init__(message)


def first_line(error: BaseException) -> str:
    """A library's error, short enough to quote in one of ours."""
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200]
