"""The error that every part of the project raises for a user's mistake."""


class InputError(ValueError):
    """Something that the user gave cannot be used. The message names the cause and what to do."""
