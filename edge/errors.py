"""The failures that callers are expected to handle."""


class InputError(ValueError):
    """A model, dataset or setting cannot be used. The message gives the cause and the remedy."""


class VerificationError(RuntimeError):
    """The exported file does not compute what the Keras model computes."""


def summarize(error: BaseException, limit: int = 300) -> str:
    """Shorten a library's error, which can run to pages, to one line for use inside our own message."""
    while error.__cause__ or (error.__context__ and not error.__suppress_context__):
        error = error.__cause__ or error.__context__ or error
    text = " ".join(str(error).replace("\x1b[1m", "").replace("\x1b[0m", "").split()) or type(error).__name__
    return text if len(text) <= limit else text[:limit] + "..."
