"""What Paddle's two client APIs share."""


def ignored(*arguments: object, **options: object) -> None:
    """This tunes Paddle's own engine, so Lite accepts it and does nothing."""
