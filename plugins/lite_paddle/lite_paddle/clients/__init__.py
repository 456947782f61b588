"""What Paddle's two client APIs share."""

import lite_core as lite


class ClientError(lite.InputError, RuntimeError):
    """For the mistakes where scripts written for Paddle expect a `RuntimeError`."""


def ignored(*arguments: object, **options: object) -> None:
    """This tunes Paddle's own engine, so Lite accepts it and does nothing."""
